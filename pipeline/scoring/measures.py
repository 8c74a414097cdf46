"""pycocoevalcap's metrics, each with the counts per answer from which it can be resampled."""

import atexit
import shutil
from collections.abc import Callable
from functools import cache, partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from pycocoevalcap.bleu.bleu_scorer import BleuScorer
from pycocoevalcap.cider.cider import Cider
from pycocoevalcap.meteor.meteor import Meteor
from pycocoevalcap.rouge.rouge import Rouge

from pipeline.errors import StageError
from pipeline.names import METRICS, Metric

Sentences = dict[int, list[str]]
Numbers = NDArray[np.float64]
LINES_PER_EXCHANGE = 100  # their replies fit in a pipe, so neither side waits for the other


class Measure(NamedTuple):
    score: float
    counts: Numbers  # [answers, k]
    score_of: Callable[[Numbers], Numbers]  # sums of those, [samples, k] -> [samples]


def measure(references: Sentences, answers: Sentences) -> dict[Metric, Measure]:
    """METEOR is left out without Java."""
    found = dict(zip(METRICS[:4], bleu(references, answers), strict=True))
    found["ROUGE_L"] = mean_over_answers(*Rouge().compute_score(references, answers))
    found["CIDEr"] = mean_over_answers(*Cider().compute_score(references, answers))
    if has_java():
        found["METEOR"] = meteor().measure(references, answers)
    return found


def mean_over_answers(score: float, each: Numbers) -> Measure:
    counts = np.stack([each, np.ones(len(each))], 1)
    return Measure(float(score), counts, lambda sums: sums[:, 0] / sums[:, 1])


def bleu(references: Sentences, answers: Sentences) -> list[Measure]:
    scorer = BleuScorer(n=4)
    for key, texts in references.items():
        scorer.cook_append(answers[key][0], texts)
    scores, _ = scorer.compute_score(option="closest")
    counts = []
    for each in scorer.ctest:
        closest = min(each["reflen"], key=lambda length: (abs(length - each["testlen"]), length))
        counts.append([each["testlen"], closest, *each["correct"], *each["guess"]])
    return [Measure(s, np.array(counts), partial(bleu_of, n)) for n, s in enumerate(scores, 1)]


def bleu_of(order: int, sums: Numbers) -> Numbers:
    precisions = (sums[:, 2 : 2 + order] + 1e-15) / (sums[:, 6 : 6 + order] + 1e-9)
    brevity = np.exp(np.minimum(0, 1 - sums[:, 1] / (sums[:, 0] + 1e-9)))
    return brevity * precisions.prod(1) ** (1 / order)


def has_java() -> bool:
    return shutil.which("java") is not None


class MeteorProcess(Meteor):
    def __del__(self) -> None:
        """The base class waits here for a lock that it keeps after any error."""

    def stop(self) -> None:
        with self.meteor_p as java:
            java.kill()

    def measure(self, references: Sentences, answers: Sentences) -> Measure:
        counts = self._ask([["SCORE", *references[k], *answers[k]] for k in references], 1)
        lengths, chunks, matches = counts[:, :2], counts[:, -3], counts[:, -2:]
        # In a corpus's total, METEOR counts no chunk for an answer that matches as a whole.
        chunks[(lengths == matches).all(1) & (chunks == 1)] = 0
        return Measure(float(self._score_of(counts.sum(0)[None])[0]), counts, self._score_of)

    def _score_of(self, sums: Numbers) -> Numbers:
        return self._ask([["EVAL", " ".join(map(str, row))] for row in sums.tolist()], 2)[::2, 0]

    def _ask(self, requests: list[list[str]], replies_each: int) -> Numbers:
        java, replies = self.meteor_p, []
        try:
            for start in range(0, len(requests), LINES_PER_EXCHANGE):
                lines = [" ||| ".join(each) for each in requests[start:][:LINES_PER_EXCHANGE]]
                java.stdin.write("".join(f"{line}\n" for line in lines).encode())
                java.stdin.flush()
                for _ in range(replies_each * len(lines)):
                    first, *rest = java.stdout.readline().split()
                    replies.append([float(each) for each in (first, *rest)])
        except (OSError, ValueError) as error:
            meteor.cache_clear()
            java.kill()
            said = java.communicate()[1].decode(errors="replace").strip()
            raise StageError(f"METEOR's Java process failed: {said[:300] or error}") from error
        return np.array(replies)


@cache
def meteor() -> MeteorProcess:
    """One per run, as it takes seconds to load its paraphrases."""
    process = MeteorProcess()
    atexit.register(process.stop)
    return process
