"""Videos in, feature rows out: decoders fill batches across videos while the networks run."""

from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from extractors.decoder_pool import STALL_SECONDS, DecoderPool, Failed, Finished, Job, Sampled
from extractors.media import Floats
from extractors.recipes import Precision, Recipe
from extractors.runtime import Hardware, Runner, load_runner
from extractors.sampling import Window


class Rows(NamedTuple):
    features: Floats  # [rows, width]
    times: NDArray[np.float64]  # [rows, 2]: start and end in seconds
    arithmetic: str


class Extracted(NamedTuple):
    rows: dict[str, Rows]  # by the keys of the job's recipes
    duration: float
    has_audio: bool


@dataclass
class Underway:
    """A video between its first window and its last row."""

    rows: dict[str, list[Floats]] = field(default_factory=lambda: defaultdict(list))
    times: dict[str, list[tuple[float, float]]] = field(default_factory=lambda: defaultdict(list))
    unanswered: int = 0
    ending: Finished | Failed | None = None


class Slot(NamedTuple):
    video: Underway
    key: str
    window: Window


class Extractor:
    """Owns one device. Each network is loaded once, however often `extract` is called."""

    def __init__(
        self, hardware: Hardware, precision: Precision, stall_seconds: float = STALL_SECONDS
    ) -> None:
        self._hardware = hardware
        self._precision = precision
        self._runners: dict[Recipe, Runner] = {}
        self._lanes = ThreadPoolExecutor(hardware.lanes)
        self.decoder_pool = DecoderPool(hardware.decoders, stall_seconds)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self.decoder_pool.close()
        self._lanes.shutdown(cancel_futures=True)
        self._runners.clear()

    def extract(self, jobs: Sequence[Job]) -> Iterator[tuple[int, Extracted | Failed]]:
        """Each job's position and outcome, in the order that they finish."""
        for recipe in dict.fromkeys(r for job in jobs for r in job.recipes.values()):
            if recipe not in self._runners:
                self._runners[recipe] = load_runner(recipe, self._hardware, self._precision)
        videos: dict[int, Underway] = defaultdict(Underway)
        filling: dict[Recipe, list[Slot]] = defaultdict(list)
        running: deque[tuple[list[Slot], Future[Floats]]] = deque()

        def launch(recipe: Recipe) -> None:
            slots = filling.pop(recipe)
            running.append((slots, self._lanes.submit(self._run, recipe, slots)))

        def collect(leave: int) -> Iterator[tuple[int, Extracted | Failed]]:
            while running and (len(running) > leave or running[0][1].done()):
                slots, future = running.popleft()
                for slot, row in zip(slots, future.result(), strict=False):  # drops the padding
                    slot.video.rows[slot.key].append(row)
                    slot.video.unanswered -= 1
            for position, video in list(videos.items()):
                if video.ending and not video.unanswered:
                    del videos[position]
                    yield position, self._outcome(jobs[position], video, video.ending)

        for position, event in self.decoder_pool.events(jobs):
            video = videos[position]
            if isinstance(event, Sampled):
                recipe = jobs[position].recipes[event.key]
                video.times[event.key].append((event.window.start, event.window.end))
                video.unanswered += 1
                filling[recipe].append(Slot(video, event.key, event.window))
                if len(filling[recipe]) == self._hardware.batch_size(recipe):
                    launch(recipe)
            else:
                video.ending = event
            yield from collect(leave=2 * self._hardware.lanes)
        for recipe in list(filling):
            launch(recipe)
        yield from collect(leave=0)

    def _run(self, recipe: Recipe, slots: list[Slot]) -> Floats:
        # One batch shape means one compilation, and rows that do not depend on their company.
        windows = [slot.window.data for slot in slots]
        padding = windows[-1:] * (self._hardware.batch_size(recipe) - len(windows))
        return self._runners[recipe](np.stack(windows + padding))

    def _outcome(self, job: Job, video: Underway, ending: Finished | Failed) -> Extracted | Failed:
        if isinstance(ending, Failed):
            return ending
        rows = {}
        for key, recipe in job.recipes.items():
            features = np.stack(video.rows[key])
            if not np.isfinite(features).all():
                return Failed(f"{recipe.extractor} gave values that are not finite")
            rows[key] = Rows(features, np.array(video.times[key]), self._runners[recipe].arithmetic)
        return Extracted(rows, ending.duration, ending.has_audio)
