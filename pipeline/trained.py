"""Finds a config's trained model in the store. The view of its name may be another config's."""

from collections.abc import Iterator
from pathlib import Path

from pipeline.artifacts import RECORD, is_whole
from pipeline.checkpoint_metadata import trained_on
from pipeline.errors import InputError
from pipeline.features import NOT_DOWNLOADED, Feature
from pipeline.files import read_record
from pipeline.job import Job
from pipeline.layout import WEIGHTS_FILE
from pipeline.progress import say


def find_checkpoint(job: Job, model: str) -> Path:
    """The one of this config's identity, under today's version of its recipes or an earlier one.

    Where the training data is not on this machine, it is the only one that fits all the rest.
    """
    proven, unproven, doubt = [], [], None
    for folder, features in same_settings(job, model):
        try:
            if has_same_data(job, model, folder, features):
                proven.append(([each.version for each in features], folder, features))
        except InputError as error:
            unproven.append(folder)
            doubt = error
    if proven:
        _, folder, features = max(proven, key=lambda each: each[0])
        if any(each.is_outdated for each in features):
            told = "was trained on features of an earlier version. `avsd run` checks them."
            say(f"{model} {told}", "yellow")
        return folder / WEIGHTS_FILE
    if len(unproven) > 1:
        raise InputError(f"{len(unproven)} stored models could be {model}, as {doubt}")
    if unproven:
        say(f"{model} has this config's settings. Its data cannot be checked: {doubt}", "yellow")
        return unproven[0] / WEIGHTS_FILE
    raise not_trained(job, model)


def same_settings(job: Job, model: str) -> Iterator[tuple[Path, list[Feature]]]:
    """The whole checkpoints with this model's settings and recipes, each with its features."""
    settings = job.training_settings(model)
    wanted = [job.inventory.feature(name) for name in job.config.models[model].features]
    for folder in sorted(job.config.workdir.glob("store/train/[!.]*")):
        has_settings = read_record(folder / RECORD).get("settings") == settings
        if has_settings and is_whole(folder, job.checksums):
            features = trained_on(folder / WEIGHTS_FILE)
            if [f.unversioned for f in features] == [f.unversioned for f in wanted]:
                yield folder, features


def has_same_data(job: Job, model: str, folder: Path, features: list[Feature]) -> bool:
    """The dialogs come first, as they can tell even where the videos are absent."""
    inputs = read_record(folder / RECORD)["inputs"].values()
    return (
        all(job.tokens(split).key in inputs for split in ("train", "valid"))
        and job.checkpoint(model, features).key == folder.name
    )


def not_trained(job: Job, model: str) -> InputError:
    for name in job.config.models[model].features:
        if NOT_DOWNLOADED in job.inventory.feature(name).settings.values():
            return InputError(f"{model} needs the weights of {name}. Run `avsd weights fetch`.")
    return InputError(
        f"{model} is not trained yet with this config ({job.checkpoint(model).why()}). "
        f"Run `avsd run {job.config.source}`, or give the --set options that it was trained with."
    )
