"""Test videos that a model would have been trained on."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from extractors.errors import VideoError
from pipeline.errors import InputError, some
from pipeline.identity import FileDigests, stamp_of
from pipeline.splits import Splits


def check_ids(splits: Splits, split: str) -> None:
    if seen := splits.shared_videos(split, "train"):
        raise InputError(f"{splits.paths[split]} tests on videos of data.train: {some(seen)}")


def check_copies(
    splits: Splits, split: str, videos: Mapping[str, Path], digests: FileDigests
) -> None:
    """Finds the same file under two ids. Only files that share a size are read."""

    def sizes(split: str) -> dict[Path, int]:
        paths = (videos[video] for video in splits.video_ids(split) if video in videos)
        return {path: stamp.size for path in paths if (stamp := stamp_of(path))}

    def contents(files: dict[Path, int], among: dict[Path, int]) -> dict[str | None, Path]:
        wanted = set(among.values())
        paths = [path for path, size in files.items() if size in wanted]
        return dict(zip(digests.of(paths), paths, strict=True))

    trained, tested = sizes("train"), sizes(split)
    originals = contents(trained, among=tested)
    copies = [
        f"{path} is a copy of {originals[digest]}"
        for digest, path in contents(tested, among=trained).items()
        if digest and digest in originals and is_video(path)
    ]
    if copies:
        raise InputError(
            f"{splits.paths[split]} tests on videos of data.train under other ids: {some(copies)}. "
            "Take their dialogs out of data.train."
        )


def is_video(path: Path) -> bool:
    """Failed downloads may be alike too, but give no rows."""
    import av

    from extractors.container import open_container, picture_stream

    with suppress(VideoError, OSError, av.FFmpegError), open_container(path) as container:
        return picture_stream(container) is not None
    return False
