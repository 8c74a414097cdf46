"""What a feature's index and shards say about the corpus."""

import json
from pathlib import Path
from typing import Any, NamedTuple

from pipeline.feature_store import open_stored


class Indexed(NamedTuple):
    path: Path
    attributes: dict[str, Any]
    videos: dict[str, dict[str, Any]]  # each one's attributes, by id
    seconds: float  # that the passes took which made its shards
    seconds_of_video: float  # that those shards cover

    @property
    def settings(self) -> dict[str, Any]:
        return json.loads(self.attributes["recipe"])


def read_index(path: Path) -> Indexed:
    by_shard: dict[str, list[tuple[str, str]]] = {}
    with open_stored(path) as index:
        attributes = dict(index.attrs)
        for video_id in index:  # following each link would open its shard again
            link = index.get(video_id, getlink=True)
            by_shard.setdefault(link.filename, []).append((video_id, link.path))
    videos: dict[str, dict[str, Any]] = {}
    seconds = covered = 0.0
    for name, links in by_shard.items():
        with open_stored(path.parent / name) as shard:
            held = {
                digest: video_facts(group.attrs) | {"video_sha256": digest}
                for digest, group in shard.items()
            }
            seconds += shard.attrs["seconds"]
        covered += sum(each.get("duration", 0) for each in held.values())
        videos |= {video_id: held[digest] for video_id, digest in links}
    return Indexed(path, attributes, videos, seconds, covered)


def video_facts(attributes: Any) -> dict[str, Any]:
    names = ("duration", "frames", "has_audio") if "duration" in attributes else ()  # or imported
    return {name: attributes[name].item() for name in names}
