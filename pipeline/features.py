"""A feature: a recipe bound to the content of its weights, and so to an identity."""

import os
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from extractors.recipes import UNTRAINED, Precision, Recipe
from pipeline.errors import InputError
from pipeline.identity import FileDigests, key_of


@dataclass(frozen=True)
class Feature:
    name: str
    recipe: Recipe
    weights_digest: str  # a SHA-256, or "untrained"
    precision: Precision

    @property
    def is_untrained(self) -> bool:
        return self.weights_digest == UNTRAINED

    @cached_property
    def settings(self) -> dict[str, Any]:
        """All that decides the rows, as stored beside them."""
        return {
            "extractor": self.recipe.extractor,
            "version": self.recipe.version,
            **self.recipe.model_dump(),
            "weights": self.weights_digest,
            "precision": self.precision,
        }

    @cached_property
    def key(self) -> str:
        return key_of(self.settings)


def weights_folder() -> Path:
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return Path(os.environ.get("AVSD_WEIGHTS") or cache / "avsd-pipeline" / "weights")


def bind(name: str, recipe: Recipe, precision: Precision, digests: FileDigests) -> Feature:
    if recipe.weights == UNTRAINED:
        return Feature(name, recipe, UNTRAINED, precision)
    file_name, address = recipe.published
    path = weights_folder() / file_name if recipe.weights is None else Path(recipe.weights)
    (digest,) = digests.of([path])
    if digest is None:
        raise InputError(
            f"the weights of {name} cannot be read at {path}. Get {file_name} from {address} and "
            f"put it there, or give its path as features.{name}.weights. For a trial with "
            f'meaningless features, set that key to "{UNTRAINED}".'
        )
    return Feature(name, recipe.model_copy(update={"weights": str(path)}), digest, precision)
