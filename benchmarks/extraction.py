"""Times `avsd extract` as a whole process: python -m benchmarks.extraction FOLDER"""

import argparse
import struct
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import h5py

from pipeline.corpus import walk

AVSD = Path(sys.executable).with_name("avsd")
FEATURES = ["resnext101", "i3d_rgb", "vggish"]


def repeat_videos(source: Path, target: Path, copies: int) -> None:
    """Each copy ends in an MP4 padding box of its own, as equal files are extracted only once."""
    target.mkdir()
    for number, path in enumerate(list(walk(source)) * copies):
        padding = struct.pack(">I4sI", 12, b"free", number)
        (target / f"{number}{path.suffix}").write_bytes(path.read_bytes() + padding)


def time_extraction(videos: Path, features: list[str], overrides: list[str]) -> tuple[int, float]:
    """The number of rows made, and the seconds that it took."""
    untrained = [f"features.{name}.weights=untrained" for name in features]
    with tempfile.TemporaryDirectory() as workdir:
        command = [str(AVSD), "extract", str(videos), f"--workdir={workdir}"]
        command += [
            f"--features={','.join(features)}",
            *(f"--set={s}" for s in untrained + overrides),
        ]
        started = time.perf_counter()
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        seconds = time.perf_counter() - started
        rows = 0
        for name in features:
            with h5py.File(Path(workdir, "features", f"{name}.h5")) as index:
                rows += sum(len(video["features"]) for video in index.values())
    return rows, seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--copies", type=int, default=1, help="how often to use each video")
    parser.add_argument("--features", action="append", metavar="A,B", help="one timed run each")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        videos = Path(scratch, "videos")
        repeat_videos(arguments.folder, videos, arguments.copies)
        for names in arguments.features or [*FEATURES, ",".join(FEATURES)]:
            rows, seconds = time_extraction(videos, names.split(","), arguments.set)
            print(
                f"{names}: {rows} rows in {seconds:.1f} s, {rows / seconds:.1f} rows/s", flush=True
            )


if __name__ == "__main__":
    main()
