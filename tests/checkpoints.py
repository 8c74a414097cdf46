"""Checkpoints in the publishers' formats, with the values behind `parity/expected.npz`."""

import json
import math
import zlib
from pathlib import Path

import numpy as np
import torch

PARITY = Path(__file__).parent / "parity"
MANIFESTS = {
    "resnext101": "resnext101_kinetics_hara",
    "i3d_rgb": "i3d_rgb_piergiaj",
    "i3d_flow": "i3d_flow_piergiaj",
    "vggish": "vggish_torchvggish",
}


def draw(key, shape):
    random = np.random.RandomState(zlib.crc32(key.encode()))
    match key.split("."), len(shape):
        case [*_, "running_var"], 1:
            return random.uniform(0.5, 1.5, shape)
        case [*_, layer, "weight"], 1:
            return random.uniform(0.75, 1.25, shape) * (0.1 if layer == "bn3" else 1)
        case _, 1:
            return 0.1 * random.standard_normal(shape)
    gain = 1 / 64 if key == "module.conv1.weight" else 1
    return gain * math.sqrt(2 / math.prod(shape[1:])) * random.standard_normal(shape)


def write_checkpoint(extractor, path):
    shapes = json.loads((PARITY / f"{MANIFESTS[extractor]}.json").read_text())
    state = {key: torch.from_numpy(draw(key, shape)).float() for key, shape in shapes.items()}
    if extractor == "resnext101":  # Hara's file is older than the zip format
        content = {"arch": "resnext-101", "state_dict": state}
        torch.save(content, path, _use_new_zipfile_serialization=False)
    else:
        torch.save(state, path)
    return path
