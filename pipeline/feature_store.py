"""Feature rows on disk: immutable HDF5 shards, and an index of links that plain h5py follows."""

import json
import math
import os
import secrets
import time
from collections.abc import Iterable, Mapping
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any, NamedTuple

import h5py
import numpy as np
from numpy.typing import NDArray

from pipeline.errors import StageError
from pipeline.features import Feature
from pipeline.files import check_format, replacing
from pipeline.identity import key_of

SHARD_FORMAT = 1
SHARD_BYTES = 256 * 2**20
FINE_TUNED = "fine_tuned_classes"
LIBRARIES = (
    *("avsd-pipeline", "av", "decord", "h5py", "numpy", "opencv-contrib-python-headless"),
    *("openvino", "pytorchvideo", "soxr", "torch", "torchvision"),
)


class VideoRows(NamedTuple):
    features: NDArray[Any]  # [rows, width], or more axes
    times: NDArray[np.float64]  # [rows, 2]
    attributes: dict[str, Any]


class RowsOnDisk(NamedTuple):
    """Where one video's rows lie. Reading them takes no HDF5 handle, so any process may."""

    shard: Path
    offset: int
    rows: int
    row_shape: tuple[int, ...]
    dtype: np.dtype[Any]

    @property
    def width(self) -> int:
        return math.prod(self.row_shape)

    def read(self) -> NDArray[Any]:
        """[rows, width]"""
        values = np.fromfile(self.shard, self.dtype, self.rows * self.width, offset=self.offset)
        return values.reshape(self.rows, self.width)


@cache
def library_versions() -> dict[str, str]:
    found = (package for name in LIBRARIES for package in metadata.distributions(name=name))
    return {package.name: package.version for package in found}


def open_stored(path: Path) -> h5py.File:
    # These files never change, and locking fails on some network file systems.
    try:
        file = h5py.File(path, "r", locking=False)
    except OSError as error:
        raise StageError(f"{path} is damaged ({error}). Delete it to have it rebuilt.") from error
    check_format(path, file.attrs.get("format_version"), SHARD_FORMAT)
    return file


class FeatureStore:
    """The shards of one feature. Videos are stored by the digest of their content."""

    def __init__(self, workdir: Path, feature: Feature, since_ns: int = 0) -> None:
        """Shards from before `since_ns` do not count as done, which is how work is forced."""
        self.feature = feature
        self.index_path = workdir / "features" / f"{feature.name}.h5"
        self._folder = workdir / "store" / "features" / feature.key
        self._since = f"{since_ns:020}"
        self._listed: set[str] = set()
        self._shard_of: dict[str, str] = {}  # the newest shard's name, by video digest
        self.refresh()

    def refresh(self) -> None:
        """Takes note of the shards that have appeared."""
        names = {path.name for path in self._folder.glob("[0-9]*.h5")}
        for name in names - self._listed:
            with open_stored(self._folder / name) as shard:
                for digest in shard:
                    self._shard_of[digest] = max(name, self._shard_of.get(digest, ""))
        self._listed |= names

    def has(self, digest: str) -> bool:
        return self._shard_of.get(digest, "") >= self._since

    def add_shard(self, videos: Mapping[str, VideoRows]) -> None:
        name = f"{time.time_ns():020}-{secrets.token_hex(4)}.h5"
        with replacing(self._folder / name) as partial, self._create(partial) as shard:
            for digest, rows in videos.items():
                group = shard.create_group(digest)
                group["features"], group["times"] = rows.features, rows.times
                group.attrs.update(rows.attributes, video_sha256=digest)
                if FINE_TUNED in rows.attributes:
                    shard.attrs[FINE_TUNED] = rows.attributes[FINE_TUNED]
        self._listed.add(name)
        self._shard_of.update(dict.fromkeys(videos, name))

    def locate(self, digests: Iterable[str]) -> dict[str, RowsOnDisk]:
        by_shard: dict[str, list[str]] = {}
        for digest in digests:
            by_shard.setdefault(self._shard_of[digest], []).append(digest)
        places = {}
        for name, held in by_shard.items():
            with open_stored(path := self._folder / name) as shard:
                for digest in held:
                    rows = shard[digest]["features"]
                    offset = rows.id.get_offset()
                    places[digest] = RowsOnDisk(path, offset, len(rows), rows.shape[1:], rows.dtype)
        return places

    def write_index(self, videos: Mapping[str, str]) -> None:
        """Links each of `videos` (digests by id) that is stored."""
        links = self._links(videos)
        folder = os.path.relpath(self._folder, self.index_path.parent)  # the work folder may move
        with replacing(self.index_path) as partial, self._create(partial) as index:
            index.attrs["identity"] = key_of(self.feature.key, links)
            if links:  # the shards know which libraries really made the rows
                with open_stored(self._folder / max(links.values())[0]) as newest:
                    index.attrs.update(newest.attrs)
            for video_id, (shard, digest) in links.items():
                index[video_id] = h5py.ExternalLink(f"{folder}/{shard}", digest)

    def index_is_current(self, videos: Mapping[str, str]) -> bool:
        identity = key_of(self.feature.key, self._links(videos))
        return self._index_attributes().get("identity") == identity

    def indexed_settings(self) -> dict[str, Any]:
        """The recipe that the index shows now, which may be an earlier one."""
        return json.loads(self._index_attributes().get("recipe", "{}"))

    def _links(self, videos: Mapping[str, str]) -> dict[str, tuple[str, str]]:
        shard_of = self._shard_of
        return {name: (shard_of[sha], sha) for name, sha in videos.items() if sha in shard_of}

    def _index_attributes(self) -> dict[str, Any]:
        try:
            with open_stored(self.index_path) as index:
                return dict(index.attrs)
        except StageError:  # absent or damaged: it is only a view, and will be written again
            return {}

    def _create(self, path: Path) -> h5py.File:
        file = h5py.File(path, "w", locking=False)
        file.attrs.update(
            format_version=SHARD_FORMAT,
            recipe=json.dumps(self.feature.settings),
            weights_sha256=self.feature.settings.get("weights", ""),
            weights_origin=json.dumps(self.feature.origins),
            untrained=self.feature.is_untrained,
            libraries=json.dumps(library_versions()),
        )
        return file
