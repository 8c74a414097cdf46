"""Readies a network for a device, in the fastest arithmetic that keeps its rows right."""

import copy
import importlib.util
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any, Protocol

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

from extractors.batch_limit import BatchLimit
from extractors.byte_stem import byte_stem
from extractors.clips import NormalizePixels
from extractors.media import Floats
from extractors.recipes import Precision, Recipe
from extractors.weights.loading import fine_tuned_classes, load_network

MAX_RELATIVE_ERROR = 0.02
MAX_CPU_LANES = 8  # each lane holds its own activations
FULL_BATCH_CUDA_BYTES = 16 * 2**30
DTYPES = {"fp32": torch.float32, "fp16": torch.float16, "bf16": torch.bfloat16}


@dataclass(frozen=True)
class Hardware:
    device: torch.device
    cores: int

    @property
    def is_cuda(self) -> bool:
        return self.device.type == "cuda"

    @property
    def lanes(self) -> int:
        """Batches in flight: on a GPU one is copied while one runs; on a CPU one per core."""
        return 2 if self.is_cuda else min(self.cores, MAX_CPU_LANES)

    @property
    def threads_per_lane(self) -> int:
        return 1 if self.is_cuda else self.cores // self.lanes

    @property
    def decoders(self) -> int:
        return max(1, self.cores - 1) if self.is_cuda else max(min(self.cores, 2), self.cores // 3)

    def new_lanes(self) -> ThreadPoolExecutor:
        return ThreadPoolExecutor(
            self.lanes, initializer=torch.set_num_threads, initargs=(self.threads_per_lane,)
        )

    def batch_size(self, recipe: Recipe) -> int:
        if not self.is_cuda:
            return recipe.cpu_batch
        memory = torch.cuda.get_device_properties(self.device).total_memory
        return max(1, round(recipe.cuda_batch * min(1, memory / FULL_BATCH_CUDA_BYTES)))


class Runner(Protocol):
    arithmetic: str

    def __call__(self, batch: NDArray[Any]) -> Floats:
        """Stacked windows [B, ...] -> rows [B, width]. Safe to call from several threads."""


class TorchRunner:
    def __init__(self, network: nn.Sequential, device: torch.device, arithmetic: str) -> None:
        self.arithmetic = arithmetic
        self._device = device
        self._input_layer = copy.deepcopy(network[0]).to(device)
        self._network = copy.deepcopy(network[1]).to(device, DTYPES[arithmetic])
        layouts = {4: torch.channels_last, 5: torch.channels_last_3d}
        for weight in self._network.parameters():
            weight.data = weight.contiguous(
                memory_format=layouts.get(weight.ndim, torch.contiguous_format)
            )
        self._lane = threading.local()
        self._limit = BatchLimit(sys.maxsize)

    def __call__(self, batch: NDArray[Any]) -> Floats:
        return self._limit.run(lambda parts: np.concatenate(list(map(self._run, parts))), batch)

    @torch.inference_mode()
    def _run(self, batch: NDArray[Any]) -> Floats:
        inputs = torch.from_numpy(batch)
        if self._device.type == "cuda":
            inputs = inputs.pin_memory()
        with self._own_stream():
            inputs = self._input_layer(inputs.to(self._device, non_blocking=True))
            return self._network(inputs.to(DTYPES[self.arithmetic])).float().cpu().numpy()

    def _own_stream(self) -> AbstractContextManager[object]:
        if self._device.type != "cuda":
            return nullcontext()
        if not hasattr(self._lane, "stream"):
            torch.cuda.synchronize(self._device)  # the weights were sent on another stream
            self._lane.stream = torch.cuda.Stream(self._device)
        return torch.cuda.stream(self._lane.stream)


def fold_batch_norms(network: nn.Module) -> nn.Module:
    """Folds each batch norm into the convolution that is declared just before it."""
    for parent in list(network.modules()):
        for (conv_name, conv), (norm_name, norm) in pairwise(list(parent.named_children())):
            if isinstance(conv, nn.Conv3d) and isinstance(norm, nn.BatchNorm3d):
                setattr(parent, conv_name, fuse_conv_bn_eval(conv, norm))
                setattr(parent, norm_name, nn.Identity())
    return network


def relative_error(rows: Floats, expected: Floats) -> float:
    """The worst row's L2 error, relative to its length."""
    lengths = np.maximum(np.linalg.norm(expected, axis=1), np.finfo(np.float32).tiny)
    return float(np.max(np.linalg.norm(rows - expected, axis=1) / lengths))


def candidates(
    network: nn.Sequential,
    batch: NDArray[Any],
    hardware: Hardware,
    precision: Precision,
    recipe: Recipe,
) -> Iterator[Runner]:
    """Ways to run the network, fastest first. The last is fp32."""
    reduced = precision == "auto"
    if hardware.is_cuda:
        torch.backends.cudnn.allow_tf32 = False  # on by default, and coarser than fp32
        for arithmetic in ("fp16", "bf16", "fp32") if reduced else ("fp32",):
            if arithmetic != "bf16" or torch.cuda.is_bf16_supported(including_emulation=False):
                yield TorchRunner(network, hardware.device, arithmetic)
    elif importlib.util.find_spec("openvino"):
        from extractors.cpu_runtime import OpenVinoRunner, has_bf16

        runner = partial(OpenVinoRunner, network, batch, lanes=hardware.lanes, cores=hardware.cores)
        if reduced and has_bf16():
            if recipe.has_smooth_input and isinstance(pixels := network[0], NormalizePixels):
                yield runner("bf16", stem=byte_stem(pixels, network[1]))
            yield runner("bf16")
        yield runner("fp32")
    else:
        yield TorchRunner(network, hardware.device, "fp32")


@dataclass(frozen=True)
class Engine:
    """A recipe, ready to run."""

    front_end: Callable[[Any], Floats] | None
    runner: Runner
    output_layer: nn.Module | None
    batch_size: int
    fine_tuned_classes: int | None

    def run(self, windows: Sequence[NDArray[Any]]) -> Floats:
        # One batch shape means one compilation, and rows that do not depend on their company.
        padding = [windows[-1]] * (self.batch_size - len(windows))
        rows = self.runner(np.stack([*windows, *padding]))
        return self.output_layer(torch.from_numpy(rows)).numpy() if self.output_layer else rows


def network_of(recipe: Recipe) -> nn.Module:
    return load_network(recipe.network, recipe.extractor, recipe.weights)


def load_engine(recipe: Recipe, hardware: Hardware, precision: Precision) -> Engine:
    recipe.check_extras()
    torch.backends.cudnn.benchmark = precision == "auto"  # its choice of kernels varies by run
    sampler, output_layer, bare = recipe.sampler(), recipe.output_layer(), network_of(recipe)
    network = nn.Sequential(sampler.input_layer(), fold_batch_norms(bare))
    probe, size = sampler.probe(), hardware.batch_size(recipe)
    batch = np.resize(probe, (size, *probe.shape[1:]))
    allowed: Precision = "fp32" if output_layer else precision
    for runner in candidates(network, batch, hardware, allowed, recipe):
        if runner.arithmetic == "fp32":
            break
        with torch.inference_mode():
            expected = network(torch.from_numpy(probe[:size])).numpy()
        if relative_error(runner(batch)[: len(expected)], expected) <= MAX_RELATIVE_ERROR:
            break
    front_end = recipe.front_end(hardware.device)
    return Engine(front_end, runner, output_layer, size, fine_tuned_classes(bare))
