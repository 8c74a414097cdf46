"""The commands that make features alone, and move them in and out."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path

from pipeline import npy_files
from pipeline.errors import InputError, StageError, counted
from pipeline.feature_store import indexes_in
from pipeline.locks import work_folder_lock
from pipeline.splits import split_of
from pipeline.tables import NAME, choose
from workflows.commands import bring_up_to_date, goal_of


def split_names(names: str) -> list[str]:
    if found := [name.strip() for name in names.split(",") if name.strip()]:
        return found
    raise InputError("--features names no feature")


def make_features(
    settings: Mapping[str, object], overrides: Sequence[str], workers: int | None, *, as_json: bool
) -> None:
    given = [f"{key}={json.dumps(value, ensure_ascii=False)}" for key, value in settings.items()]
    goal = goal_of(None, [*given, *overrides], "features")
    with work_folder_lock(goal.job.config.workdir):
        inventory = goal.job.inventory
        lacking = {name: len(inventory.without(name)) for name in inventory.stores}
        bring_up_to_date(goal, workers)
    new = {name: count - len(inventory.without(name)) for name, count in lacking.items()}
    reused = {name: len(inventory.sources[name]) - count for name, count in lacking.items()}
    if as_json:
        failed = {failure.video_id: failure.reason for failure in inventory.own_failures()}
        print(json.dumps({"extracted": new, "reused": reused, "failed": failed}, indent=1))
    else:
        for name, store in inventory.stores.items():
            print(f"{store.index_path}: {new[name]:,} new, {reused[name]:,} reused")
    goal.job.check_videos("features")


def extract(
    paths: Sequence[Path],
    workdir: Path,
    names: str,
    overrides: Sequence[str],
    workers: int | None,
    *,
    as_json: bool,
) -> None:
    settings = {
        "workdir": str(workdir),
        "data.videos": list(map(str, paths)),
        "extract.features": split_names(names),
    }
    make_features(settings, overrides, workers, as_json=as_json)


def import_features(folders: Sequence[Path], workdir: Path, name: str | None) -> None:
    found = npy_files.find_features(folders)
    if name:
        found = {name: [folder for each in found.values() for folder in each]}
    if odd := [each for each in found if not NAME.fullmatch(each)]:
        raise InputError(f'"{odd[0]}" cannot name a feature. Give --name letters, digits, _ and -.')
    sources = {f"features.{each}.from": list(map(str, paths)) for each, paths in found.items()}
    settings = {"workdir": str(workdir), "extract.features": list(found), **sources}
    make_features(settings, [], 1, as_json=False)
    print("\nTo train on them, put this at the top of a config:")
    for key, paths in sources.items():
        print(f"{key} = {json.dumps(paths, ensure_ascii=False)}")


def export(source: Path, target: Path, names: str | None, *, overwrite: bool) -> None:
    test_videos: set[str] = set()
    if source.is_dir():
        indexes = indexes_in(source)
        stale = set()
    else:
        job = goal_of(source, [], "features", offline=True).job
        inventory = job.inventory
        indexes = {name: store.index_path for name, store in inventory.stores.items()}
        stale = {name for name in indexes if not inventory.is_settled(name)}
        test_videos = {v for test in job.config.tests for v in job.splits.video_ids(split_of(test))}
    if not indexes:
        raise InputError(f"{source} has no features")
    chosen = {
        n: choose(indexes, n, "--features") for n in (split_names(names) if names else indexes)
    }
    if stale := stale & chosen.keys():
        raise StageError(
            f"not up to date: {', '.join(sorted(stale))}. Run `avsd run {source} --until features`."
        )
    for name, index in chosen.items():
        count = npy_files.export_rows(index, target, test_videos, overwrite=overwrite)
        print(f"{target / name}: {counted(count, 'video')}")
