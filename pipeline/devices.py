"""The hardware that this process may use."""

import torch

from models.settings import ModelSettings
from pipeline.cores import available_cores
from pipeline.errors import InputError

# In a narrower model a CPU loses more on converting to bf16 than it gains on multiplying.
MIN_CPU_BF16_WIDTH = 256


def pick_device(name: str) -> torch.device:
    """Also keeps torch, which knows nothing of quotas or of other workers, to our cores."""
    torch.set_num_threads(min(torch.get_num_threads(), available_cores()))
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    device = torch.device(name)
    if device.type == "cuda" and (device.index or 0) >= (count := torch.cuda.device_count()):
        raise InputError(f'device = "{name}", but this machine has {count} CUDA devices')
    return device


def mixed_precision(device: torch.device, settings: ModelSettings) -> torch.autocast:
    """bf16 where the device has it. It has the range of fp32, so losses need no scaling."""
    if device.type == "cuda":
        is_faster = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        is_faster = torch.cpu._is_avx512_bf16_supported() and settings.width >= MIN_CPU_BF16_WIDTH
    return torch.autocast(device.type, torch.bfloat16, settings.precision == "auto" and is_faster)
