"""Runs a torch network on OpenVINO's CPU kernels, by translating its traced graph.

OpenVINO's own converter is not used: it takes longer than a short video does, and importing it
sends usage statistics.
"""

import operator
import sys
import threading
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, fx, nn

from extractors.byte_stem import ByteStem
from extractors.media import Floats

# A None entry makes the import of the converter fail, which `openvino` allows for.
sys.modules.setdefault("openvino.tools.ovc", None)  # type: ignore[arg-type]

import openvino as ov  # noqa: E402
import openvino.opset13 as ops  # noqa: E402

Node = Any  # an OpenVINO operation

OPERATIONS: dict[object, Callable[..., Node]] = {
    operator.add: ops.add,
    operator.sub: ops.subtract,
    operator.mul: lambda x, factor: ops.multiply(x, np.float32(factor)),
    torch.relu_: ops.relu,
    torch.cat: lambda parts, axis: ops.concat(list(parts), axis),
    "float": lambda x: ops.convert(x, np.float32),
    "mean": lambda x, axes: ops.reduce_mean(x, np.array(axes)),
    "permute": lambda x, *axes: ops.transpose(x, np.array(axes)),
    "flatten": lambda x, start: ops.reshape(x, np.array([0] * start + [-1]), special_zero=True),
}


def constant(tensor: Tensor) -> Node:
    return ops.constant(tensor.detach().contiguous().numpy(), shared_memory=True)


def convolution(conv: nn.Conv2d | nn.Conv3d, x: Node, weight: Node, bias: Tensor | None) -> Node:
    geometry = np.array([conv.stride, conv.padding, conv.padding, conv.dilation]).tolist()
    y = (ops.convolution if conv.groups == 1 else ops.group_convolution)(x, weight, *geometry)
    return y if bias is None else ops.add(y, constant(bias.view(1, -1, *[1] * len(conv.stride))))


def byte_pixels(stem: ByteStem, clips: Node) -> Node:
    """In place of the input layer. This is how OpenVINO is told that values are bytes."""
    x = ops.transpose(ops.convert(clips, np.float32), np.array([0, 4, 1, 2, 3]))
    low, high = map(constant, stem.pixel_range)
    return ops.fake_quantize(x, np.float32(0), np.float32(255), low, high, 256)


def byte_convolution(stem: ByteStem, x: Node) -> Node:
    weight = ops.multiply(ops.convert(constant(stem.steps), np.float32), constant(stem.step_size))
    return convolution(stem.replaces, x, weight, stem.bias)


def max_pool(pool: nn.MaxPool2d | nn.MaxPool3d, x: Node) -> Node:
    axes = 3 if isinstance(pool, nn.MaxPool3d) else 2
    stride, dilation, padding, kernel = (
        np.broadcast_to(value, axes).tolist()
        for value in (pool.stride, pool.dilation, pool.padding, pool.kernel_size)
    )
    rounding = "ceil" if pool.ceil_mode else "floor"
    return ops.max_pool(x, stride, dilation, padding, padding, kernel, rounding).output(0)


def layer(module: nn.Module, x: Node) -> Node:
    match module:
        case nn.Identity():
            return x
        case nn.ReLU():
            return ops.relu(x)
        case nn.Conv2d() | nn.Conv3d():
            weight, groups = module.weight, module.groups
            weight = weight.unflatten(0, (groups, -1)) if groups > 1 else weight
            return convolution(module, x, constant(weight), module.bias)
        case nn.MaxPool2d() | nn.MaxPool3d():
            return max_pool(module, x)
        case nn.AvgPool3d(padding=0):
            stride, kernel = (np.broadcast_to(v, 3) for v in (module.stride, module.kernel_size))
            return ops.avg_pool(x, stride.tolist(), [0] * 3, [0] * 3, kernel.tolist(), True)
        case nn.Linear():
            product = ops.matmul(x, constant(module.weight), transpose_a=False, transpose_b=True)
            return ops.add(product, constant(module.bias))
        case nn.ZeroPad3d():  # torch lists (before, after) pairs from the last axis backwards
            before, after = np.array([(0, 0), (0, 0), *np.reshape(module.padding, (3, 2))[::-1]]).T
            return ops.pad(x, before.copy(), after.copy(), "constant")
    raise NotImplementedError(f"no OpenVINO translation for {module}")


def translate(network: nn.Sequential, batch: NDArray[Any], stem: ByteStem | None) -> ov.Model:
    traced = fx.symbolic_trace(network[1] if stem else network)
    parameter = ops.parameter(batch.shape, batch.dtype)
    values: dict[fx.Node, Node] = {}
    for node in traced.graph.nodes:
        arguments = fx.node.map_arg(node.args, values.__getitem__)
        match node.op:
            case "placeholder":
                values[node] = byte_pixels(stem, parameter) if stem else parameter
            case "get_attr":
                values[node] = constant(operator.attrgetter(node.target)(traced))
            case "call_module" if stem and traced.get_submodule(node.target) is stem.replaces:
                values[node] = byte_convolution(stem, *arguments)
            case "call_module":
                values[node] = layer(traced.get_submodule(node.target), *arguments)
            case "output":
                values[node] = arguments[0]
            case _ if node.target in OPERATIONS:
                values[node] = OPERATIONS[node.target](*arguments)
            case _:
                raise NotImplementedError(f"no OpenVINO translation for {node.target}")
    return ov.Model([values[node]], [parameter])


@cache
def core() -> ov.Core:
    """Only one, and for good. Each installs a signal stack and frees it when it goes, so with
    several the next signal could land on freed memory and crash the process."""
    return ov.Core()


def has_bf16() -> bool:
    return "BF16" in core().get_property("CPU", "OPTIMIZATION_CAPABILITIES")


class OpenVinoRunner:
    """Runs batches shaped like `batch`, up to `lanes` at once, each on its share of the cores."""

    def __init__(
        self,
        network: nn.Sequential,
        batch: NDArray[Any],
        arithmetic: str,
        lanes: int,
        cores: int,
        stem: ByteStem | None = None,
    ) -> None:
        self.arithmetic = f"{arithmetic}+int8" if stem else arithmetic
        settings = {
            "INFERENCE_PRECISION_HINT": {"fp32": "f32", "bf16": "bf16"}[arithmetic],
            "NUM_STREAMS": str(lanes),
            "INFERENCE_NUM_THREADS": cores,
            "ENABLE_CPU_PINNING": False,  # the decoders need the same cores
        }
        self._model = core().compile_model(translate(network, batch, stem), "CPU", settings)
        self._lane = threading.local()

    def __call__(self, batch: NDArray[Any]) -> Floats:
        if not hasattr(self._lane, "request"):
            self._lane.request = self._model.create_infer_request()
        return self._lane.request.infer([batch], share_inputs=True)[0]
