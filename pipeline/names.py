"""Names that the command line offers as choices, in a module that is quick to import."""

from typing import Literal, get_args

Stage = Literal["scan", "features", "tokens", "train", "generate", "score", "report"]
STAGES: tuple[Stage, ...] = get_args(Stage)
Protocol = Literal["dstc7", "dstc8", "dstc10"]
