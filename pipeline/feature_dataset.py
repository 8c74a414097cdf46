"""Reads avsd-pipeline's features in your own code. It needs only h5py and torch: copy it freely.

dataset = FeatureDataset("work", ["i3d_rgb", "vggish"], align_to="i3d_rgb")
loader = DataLoader(dataset, batch_size=32, num_workers=4, collate_fn=pad_batch)
"""

import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import h5py
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import Dataset

Item = dict[str, Any]


class FeatureDataset(Dataset[Item]):
    """An item is {"video_id": ..., "features": {name: [rows, width]}, "times": {name: [rows, 2]}}.

    By default it holds the videos that have all the features. With `align_to`, every feature gets
    one row for each row of that one: the nearest in time.
    """

    def __init__(
        self,
        workdir: str | Path,
        features: Sequence[str],
        video_ids: Sequence[str] | None = None,
        align_to: str | None = None,
    ) -> None:
        if align_to is not None and align_to not in features:
            raise ValueError(f"align_to is {align_to!r}, which is not among {list(features)}")
        self._align_to = align_to
        # Only where the rows lie is kept. An open HDF5 file is not safe in a loader's workers.
        indexes = {name: Path(workdir, "features", f"{name}.h5") for name in features}
        self._links = {name: read_links(path) for name, path in indexes.items()}
        whole = set.intersection(*map(set, self._links.values()))
        self.video_ids = sorted(whole) if video_ids is None else list(video_ids)
        if missing := sorted(set(self.video_ids) - whole):
            raise KeyError(f"{len(missing)} videos lack one of {list(features)}: {missing[:10]}")
        # Extracted rows are stored under the digest of their video.
        extracted = [self._links[name] for name, path in indexes.items() if not is_imported(path)]
        if mixed := [v for v in self.video_ids if len({links[v][1] for links in extracted}) > 1]:
            raise ValueError(
                f"in {workdir}, {list(features)} come from different files for {mixed[:10]}. "
                "Extract those videos again."
            )

    def __len__(self) -> int:
        return len(self.video_ids)

    def __getitem__(self, index: int) -> Item:
        video_id, features, times = self.video_ids[index], {}, {}
        for name, links in self._links.items():
            path, group = links[video_id]
            with h5py.File(path, "r", locking=False) as shard:
                features[name] = torch.from_numpy(shard[f"{group}/features"][:]).float()
                times[name] = torch.from_numpy(shard[f"{group}/times"][:])
        if self._align_to:
            grid = times[self._align_to]
            features = {name: rows[nearest(times[name], grid)] for name, rows in features.items()}
            times = dict.fromkeys(times, grid)
        return {"video_id": video_id, "features": features, "times": times}


def read_links(index_path: Path) -> dict[str, tuple[str, str]]:
    with h5py.File(index_path, "r", locking=False) as index:
        links = {video_id: index.get(video_id, getlink=True) for video_id in index}
    folder = index_path.absolute().parent
    return {v: (f"{folder}{os.sep}{link.filename}", link.path) for v, link in links.items()}


def is_imported(index_path: Path) -> bool:
    with h5py.File(index_path, "r", locking=False) as index:
        return json.loads(index.attrs["recipe"])["extractor"] == "imported"


def nearest(times: Tensor, grid: Tensor) -> Tensor:
    """For each row of `grid`, the row of `times` whose middle is nearest."""
    if times.isnan().any() or grid.isnan().any():  # imported rows have no times: spread them evenly
        return ((torch.arange(len(grid)) + 0.5) * len(times) / len(grid)).long()
    middles = times.mean(1)
    return torch.bucketize(grid.mean(1), (middles[:-1] + middles[1:]) / 2)


def pad_batch(items: Sequence[Item]) -> Item:
    """Adds "lengths": {name: [B]}. The rows become [B, most rows, width], padded with zeros."""
    names = items[0]["features"]
    batch: Item = {"video_id": [item["video_id"] for item in items]}
    for key in ("features", "times"):
        batch[key] = {n: pad_sequence([item[key][n] for item in items], True) for n in names}
    batch["lengths"] = {n: torch.tensor([len(item["times"][n]) for item in items]) for n in names}
    return batch
