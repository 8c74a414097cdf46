"""Which videos need which features, and what the work folder shows of them."""

import zlib
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path

from pipeline.artifacts import changes
from pipeline.config import Config
from pipeline.corpus import VideoFile, read_video_list, scan, write_video_list
from pipeline.errors import StageError, counted, some
from pipeline.failures import Failure, FailureLog
from pipeline.feature_store import FeatureStore, RowsOnDisk
from pipeline.features import bind
from pipeline.identity import FileDigests

BUCKET_VIDEOS = 256


class Inventory:
    def __init__(self, config: Config, started_ns: int, *, rescan: bool, redo: bool) -> None:
        self.config = config
        self.started_ns = started_ns
        self.redo = redo
        self.digests = FileDigests(config.workdir, trust_cache=not rescan)
        self.failure_log = FailureLog(config.workdir)
        self.stores = {
            name: FeatureStore(
                config.workdir,
                bind(name, recipe, config.precision, self.digests),
                since_ns=started_ns if redo else 0,
            )
            for name, recipe in config.recipes.items()
        }
        self.videos = scan(config.data.videos, self.digests) if self.stores else {}

    @property
    def list_path(self) -> Path:
        return self.config.workdir / "videos.json"

    def listed(self) -> dict[str, str]:
        """What the indexes should show. A config states its corpus; `avsd extract` adds to it."""
        earlier = {} if self.config.source else read_video_list(self.list_path)
        return earlier | {video.id: video.digest for video in self.videos.values()}

    def scan_reason(self) -> str | None:
        before, after = read_video_list(self.list_path), self.listed()
        counts = {
            "new": len(after.keys() - before.keys()),
            "changed": sum(before.get(name, digest) != digest for name, digest in after.items()),
            "removed": len(before.keys() - after.keys()),
        }
        causes = [counted(count, f"{kind} video") for kind, count in counts.items() if count]
        return ", ".join(causes) or None

    def write_list(self) -> None:
        write_video_list(self.list_path, self.listed())

    @cached_property
    def buckets(self) -> dict[int, list[VideoFile]]:
        """By a hash of the id, so that any worker derives the same ones at any time."""
        count = 1 << ((len(self.videos) - 1) // BUCKET_VIDEOS).bit_length()
        buckets: dict[int, list[VideoFile]] = {}
        for video in self.videos.values():
            buckets.setdefault(zlib.crc32(video.id.encode()) % count, []).append(video)
        return buckets

    def lacking(self, video: VideoFile) -> list[str]:
        return [name for name, store in self.stores.items() if not store.has(video.digest)]

    def without(self, name: str) -> list[str]:
        """The ids of the videos that lack one feature."""
        return [v.id for v in self.videos.values() if not self.stores[name].has(v.digest)]

    def to_try(self, videos: Iterable[VideoFile]) -> list[VideoFile]:
        """Those that lack a feature and have not already failed in this run."""
        incomplete = [video for video in videos if self.lacking(video)]
        failed = self.failure_log.reasons(self.started_ns) if incomplete else {}
        return [video for video in incomplete if video.digest not in failed]

    def feature_reason(self, name: str) -> str | None:
        store = self.stores[name]
        lacking = self.without(name)
        changed = changes(store.indexed_settings(), store.feature.settings)
        if not lacking:
            if store.index_is_current(self.listed()):
                return None
            return ", ".join([*changed, "the rows are stored, and only the index changes"])
        failed_before = self.failure_log.reasons()
        retried = sum(self.videos[video_id].digest in failed_before for video_id in lacking)
        causes = ["forced"] if self.redo else changed or ["not extracted yet"]
        again = f" ({retried:,} failed before)" if retried else ""
        return ", ".join([*causes, counted(len(lacking), "video")]) + again

    def own_failures(self) -> list[Failure]:
        reasons = self.failure_log.reasons()
        return [
            Failure(video.id, str(video.path), reasons[video.digest])
            for video in self.videos.values()
            if video.digest in reasons and self.lacking(video)
        ]

    def failures(self) -> list[Failure]:
        """With those of earlier `avsd extract` calls on other videos."""
        others = self.listed().keys() - self.videos.keys()
        earlier = [each for each in self.failure_log.shown() if each.video_id in others]
        return sorted(earlier + self.own_failures())

    def is_shown(self) -> bool:
        listed = self.listed()
        return (
            all(store.index_is_current(listed) for store in self.stores.values())
            and self.failure_log.view.exists()
            and self.failure_log.shown() == self.failures()
        )

    def show(self) -> None:
        listed = self.listed()
        for store in self.stores.values():
            store.refresh()
            if not store.index_is_current(listed):
                store.write_index(listed)
        self.failure_log.show(self.failures())

    def locate(self, name: str, video_ids: Iterable[str]) -> dict[str, RowsOnDisk]:
        store = self.stores[name]
        digests = {video_id: self.videos[video_id].digest for video_id in video_ids}
        if failed := [video_id for video_id, digest in digests.items() if not store.has(digest)]:
            raise StageError(
                f"{name} is missing for {some(failed)}. {self.failure_log.view} says why."
            )
        places = store.locate(set(digests.values()))
        return {video_id: places[digest] for video_id, digest in digests.items()}
