"""The command that scores any system's answers."""

import json
from pathlib import Path

from pipeline.names import Protocol
from pipeline.progress import say
from pipeline.scoring.metrics import UNTRAINED_KEY, compare, score_file
from pipeline.scoring.references import read_references
from workflows.tables import comparison_rows, print_scores, score_rows


def score(
    result: Path,
    references: Path,
    against: Path | None,
    protocol: Protocol | None,
    *,
    as_json: bool,
) -> None:
    wanted = read_references(references)
    scored = score_file(result, wanted, protocol)
    scores = scored.as_json()
    rows = [*score_rows(str(result), scores, None)]
    if against:
        other = score_file(against, wanted, protocol)
        scores["against"] = compare(scored, other)
        rows += [
            *score_rows(str(against), other.as_json(), None),
            *comparison_rows(scores["against"]),
        ]
    if UNTRAINED_KEY in scores:
        say("These answers come from features with untrained, random weights.", "yellow")
    if as_json:
        print(json.dumps(scores, indent=1))
    else:
        print_scores(rows)
