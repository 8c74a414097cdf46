"""BLEU, METEOR, ROUGE-L and CIDEr by pycocoevalcap, after each challenge's own word filter."""

import atexit
import re
import shutil
from functools import cache
from pathlib import Path
from typing import Any

from pycocoevalcap.bleu.bleu import Bleu
from pycocoevalcap.cider.cider import Cider
from pycocoevalcap.meteor.meteor import Meteor
from pycocoevalcap.rouge.rouge import Rouge

from pipeline.errors import InputError, StageError
from pipeline.files import read_json
from pipeline.names import Protocol
from pipeline.progress import say
from pipeline.scoring.ptb import tokenize
from pipeline.scoring.references import References, last_answers

METRICS = "Bleu_1", "Bleu_2", "Bleu_3", "Bleu_4", "METEOR", "ROUGE_L", "CIDEr"
UNTRAINED_KEY, MISSING_KEY = "untrained_features", "missing_videos"
# DSTC7's kit left the dot unescaped, so all its published scores lack the one-character words.
STOP_WORDS = {
    "dstc7": re.compile(r"."),
    "dstc8": re.compile(r"[,.]"),
    "dstc10": re.compile(r"[,.]"),
}

Sentences = dict[int, list[str]]


def has_java() -> bool:
    return shutil.which("java") is not None


class MeteorProcess(Meteor):
    def __del__(self) -> None:
        """The base class waits here for a lock that it keeps after any error."""

    def stop(self) -> None:
        with self.meteor_p as java:
            java.kill()


@cache
def meteor() -> MeteorProcess:
    """One per run, as it takes seconds to load its paraphrases."""
    process = MeteorProcess()
    atexit.register(process.stop)
    return process


def meteor_score(references: Sentences, answers: Sentences) -> float:
    try:
        return meteor().compute_score(references, answers)[0]
    except (OSError, ValueError) as error:
        java = meteor().meteor_p
        meteor.cache_clear()
        java.kill()
        said = java.communicate()[1].decode(errors="replace").strip()
        raise StageError(f"METEOR's Java process failed: {said[:300] or error}") from error


def without_stop_words(text: str, protocol: Protocol) -> str:
    return " ".join(word for word in text.split() if not STOP_WORDS[protocol].fullmatch(word))


def score_file(result: Path, references: References, protocol: Protocol | None) -> dict[str, Any]:
    """METEOR is None without Java."""
    protocol = protocol or references.protocol
    content = read_json(result)
    given = last_answers(result, content)
    places = references.match([question for question, _ in given], result)
    if has_java():
        meteor()  # loads while the other metrics are computed
    else:
        say("METEOR is left out, as it needs Java. Install a Java runtime (default-jre) to get it.")
    wanted, answers = {}, {}
    for question, place in places.items():
        texts = references.answers[question]
        if protocol == "dstc10":  # the one kit that filters both sides
            texts = [without_stop_words(text, protocol) for text in texts]
        wanted[place] = [tokenize(text) for text in texts]
        answers[place] = [tokenize(without_stop_words(given[place][1], protocol))]
    if not any(text for texts in wanted.values() for text in texts):
        raise InputError(f"{references.path} holds no words")
    bleu, _ = Bleu(4).compute_score(wanted, answers, verbose=0)
    rouge, cider = (
        float(metric.compute_score(wanted, answers)[0]) for metric in (Rouge(), Cider())
    )
    values = *bleu, meteor_score(wanted, answers) if has_java() else None, rouge, cider
    scores: dict[str, Any] = dict(zip(METRICS, values, strict=True))
    scores |= {
        "protocol": protocol,
        "answers": len(answers),
        "references": max(map(len, wanted.values())),
    }
    return scores | {key: content[key] for key in (UNTRAINED_KEY, MISSING_KEY) if key in content}
