"""Gives a network its weights: a publisher's checkpoint, strictly, or seeded random ones."""

import math
import pickle
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from extractors.errors import WeightsError
from extractors.recipes import UNTRAINED, Recipe

UNUSED_SUFFIX = "num_batches_tracked"  # the publishers' files are older than this buffer


def load_network(recipe: Recipe) -> nn.Module:
    with torch.device("meta"):  # skips an initialisation that would be overwritten
        network = recipe.network()
    shapes = {k: v.shape for k, v in network.state_dict().items() if not k.endswith(UNUSED_SUFFIX)}
    if recipe.weights is None:
        raise WeightsError(f"the {recipe.extractor} recipe names no weights")
    if recipe.weights == UNTRAINED:
        tensors = untrained(shapes)
    else:
        tensors = read_checkpoint(Path(recipe.weights))
        if problem := mismatch(tensors, shapes):
            raise WeightsError(
                f"{recipe.weights} is not a checkpoint of {recipe.extractor}: {problem}"
            )
    network.load_state_dict(tensors, assign=True)
    return network.eval().requires_grad_(False)


def read_checkpoint(path: Path) -> dict[str, Tensor]:
    try:
        content = torch.load(path, map_location="cpu", weights_only=True)
    except OSError as error:
        raise WeightsError(f"{path} cannot be read: {error.strerror}") from error
    except (pickle.UnpicklingError, RuntimeError, EOFError, LookupError, ValueError) as error:
        raise WeightsError(
            f"{path} is not a PyTorch file of plain tensors. Is it a web page, or cut short?"
        ) from error
    if isinstance(content, dict):
        content = content.get("state_dict", content)
    if not isinstance(content, dict) or not all(isinstance(v, Tensor) for v in content.values()):
        raise WeightsError(f"{path} holds no state dict")
    return {
        str(key).removeprefix("module."): tensor.float()
        for key, tensor in content.items()
        if not str(key).endswith(UNUSED_SUFFIX)
    }


def mismatch(tensors: Mapping[str, Tensor], shapes: Mapping[str, torch.Size]) -> str | None:
    if missing := [key for key in shapes if key not in tensors]:
        return f"it lacks {len(missing)} of {len(shapes)} tensors, such as {missing[0]}"
    for key, tensor in tensors.items():
        if key not in shapes:
            return f"it has the unknown tensor {key}"
        if tensor.shape != shapes[key]:
            return f"{key} has shape {list(tensor.shape)}, not {list(shapes[key])}"
    return None


def untrained(shapes: Mapping[str, torch.Size]) -> dict[str, Tensor]:
    """He initialisation, which keeps a signal alive through all the layers."""
    rng = np.random.default_rng(0)
    tensors = {}
    for key, shape in shapes.items():
        if len(shape) > 1:
            bound = math.sqrt(6 / math.prod(shape[1:]))
            uniform = torch.from_numpy(rng.random(shape, np.float32))
            tensors[key] = uniform.sub_(0.5).mul_(2 * bound)
        elif key.endswith("bn3.weight"):  # else each residual block would double the variance
            tensors[key] = torch.full(shape, 0.1)
        else:
            tensors[key] = torch.full(shape, float(key.endswith(("weight", "running_var"))))
    return tensors
