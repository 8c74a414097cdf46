"""TV-L1 optical flow (Zach, Pock and Bischof 2007), as set out by Sánchez, Meinhardt-Llopis and
Facciolo (2013), whose symbols are used here.

The constants and the median filter are those of OpenCV's DualTVL1, the usual source of this
network's input. Flow has x first, then y, in pixels.
"""

from collections.abc import Iterable
from functools import reduce

import torch
from torch import Tensor
from torch.nn.functional import grid_sample, interpolate, pad

TAU, LAMBDA, THETA, EPSILON = 0.25, 0.15, 0.3, 0.01
SCALES, SCALE_STEP, WARPS = 5, 0.8, 5
MAX_ITERATIONS, ITERATIONS_PER_MEDIAN = 300, 30
MEDIAN_STEPS_PER_PIXEL = 256
SORT_FIVE = (0, 1), (3, 4), (2, 4), (2, 3), (0, 3), (0, 2), (1, 4), (1, 3), (1, 2)


def tvl1(pairs: Tensor) -> Tensor:
    """Grey frames in 0..255 [B, 2, H, W] -> flow [B, 2, H, W]. No pair affects another."""
    pyramid = [pairs.float()]
    for _ in range(SCALES - 1):
        size = [round(side * SCALE_STEP) for side in pyramid[-1].shape[2:]]
        # Unlike `interpolate`, this takes both the size and the exact scale.
        smaller = torch.ops.aten.upsample_bilinear2d(pyramid[-1], size, False, *[SCALE_STEP] * 2)
        pyramid.append(smaller)
    flow = refine(pyramid[-1], torch.zeros_like(pyramid[-1]))
    for level in reversed(pyramid[:-1]):
        flow = refine(level, interpolate(flow, level.shape[2:], mode="bilinear") / SCALE_STEP)
    return flow


def refine(pairs: Tensor, flow: Tensor) -> Tensor:
    """One scale: warps the second frame back by the flow so far, and solves for better flow."""
    first, second = pairs.split(1, 1)
    edged = pad(second, (1, 1, 1, 1), mode="replicate")
    slope_x = (edged[..., 1:-1, 2:] - edged[..., 1:-1, :-2]) / 2
    slope_y = (edged[..., 2:, 1:-1] - edged[..., :-2, 1:-1]) / 2
    target = torch.cat([second, slope_x, slope_y], 1)
    state = pad(flow, (0, 0, 0, 0, 0, 4))  # [B, 6, H, W]: u, then θp along x and along y
    for _ in range(WARPS):
        u = state[:, :2]
        warped, slope = warp(target, u).split([1, 2], 1)
        # rho(u) = residual + slope · u is the brightness error, linear around this u.
        residual = warped - first - dot(slope, u)
        scale = -1 / (dot(slope, slope) + 1e-12)
        minimise(state, torch.cat([slope, slope * scale, residual * scale], 1))
    return state[:, :2]


def dot(a: Tensor, b: Tensor) -> Tensor:
    return (a[:, :1] * b[:, :1]).addcmul_(a[:, 1:], b[:, 1:])


def warp(images: Tensor, flow: Tensor) -> Tensor:
    height, width = flow.shape[2:]
    x = (flow[:, 0] + torch.arange(0.5, width, device=flow.device)) * (2 / width)
    y = (flow[:, 1] + torch.arange(0.5, height, device=flow.device)[:, None]) * (2 / height)
    return grid_sample(images, torch.stack([x, y], -1) - 1, "bicubic", align_corners=False)


def minimise(state: Tensor, data: Tensor) -> None:
    """Iterates on `state` in place. A pair leaves the batch once its flow has settled."""
    settled_below = EPSILON**2 * state[0, 0].numel()
    active = list(range(len(state)))
    solver = Solver(state, data)
    for iteration in range(MAX_ITERATIONS):
        if iteration % ITERATIONS_PER_MEDIAN == 0:
            solver.state[:, :2] = median_filter(solver.state[:, :2])
        moving = [i for i, change in enumerate(solver.step().tolist()) if change > settled_below]
        if not moving:
            break
        if len(moving) < len(active):
            if solver.state is not state:
                state[active] = solver.state
            active = [active[i] for i in moving]
            solver = Solver(solver.state[moving], solver.data[moving])
    if solver.state is not state:
        state[active] = solver.state


class Solver:
    """The fixed-point iteration. It runs thousands of times a second, so it works in place."""

    def __init__(self, state: Tensor, data: Tensor) -> None:
        self.state, self.data = state, data
        count, _, height, width = state.shape
        planes = state.new_zeros(count, 7, height, width)
        # In flat planes a neighbour is one offset away. That wraps around at the end of a row,
        # where the gradient, and so p, is kept at zero.
        self.u, self.p = state.flatten(2).split([2, 4], 1)
        self.slope, self.scaled_slope, self.scaled_residual = data.flatten(2).split([2, 2, 1], 1)
        self.pull, self.change, self.gradient = planes.flatten(2).split([1, 2, 4], 1)
        self.row_ends = planes[:, 3:5, :, -1]
        self.p_x, self.p_y = self.p.split(2, 1)
        self.gradient_x, self.gradient_y = self.gradient.split(2, 1)
        self.p, self.gradient = (each.unflatten(1, (2, 2)) for each in (self.p, self.gradient))
        self.terms = list(zip(self.scaled_slope.split(1, 1), self.u.split(1, 1), strict=True))
        self.backward = [
            (self.change[..., offset:], p[..., :-offset])
            for offset, p in ((1, self.p_x), (width, self.p_y))
        ]
        self.forward = [
            (self.u[..., offset:], self.u[..., :-offset], gradient[..., :-offset])
            for offset, gradient in ((1, self.gradient_x), (width, self.gradient_y))
        ]
        self.one = state.new_ones(())

    def step(self) -> Tensor:
        """The squared change of each pair's flow, [B]."""
        # v = TH(u). The three cases of the thresholding are one clamp of -rho(u) / |slope|².
        torch.addcmul(self.scaled_residual, *self.terms[0], out=self.pull)
        self.pull.addcmul_(*self.terms[1]).clamp_(-LAMBDA * THETA, LAMBDA * THETA)
        # u = v + θ div p
        torch.addcmul(self.p_x, self.pull, self.slope, out=self.change).add_(self.p_y)
        for change, p_before in self.backward:
            change.sub_(p_before)
        self.u.add_(self.change)
        squared_change = self.change.square_().sum((1, 2))
        # p = (p + τ/θ ∇u) / (1 + τ/θ |∇u|)
        for after, before, gradient in self.forward:
            torch.sub(after, before, out=gradient)
        self.row_ends.zero_()
        self.p.add_(self.gradient, alpha=TAU)
        norm = torch.mul(self.gradient_x, self.gradient_x, out=self.change)
        norm.addcmul_(self.gradient_y, self.gradient_y).rsqrt_()  # quicker than a square root
        self.p.div_(torch.addcdiv(self.one, self.one, norm, value=TAU / THETA, out=norm)[:, None])
        return squared_change


def sort_five(planes: Iterable[Tensor], ranks: Iterable[int] = range(5)) -> list[Tensor]:
    """Only the given ranks come out right: steps that do not lead to them are left out."""
    ranked, needed, steps = list(planes), set(ranks), []
    for i, j in reversed(SORT_FIVE):
        steps.append((i, j, i in needed, j in needed))
        needed |= {i, j} if needed & {i, j} else set()
    for i, j, needs_low, needs_high in reversed(steps):
        a, b = ranked[i], ranked[j]
        ranked[i], ranked[j] = a.minimum(b) if needs_low else a, a.maximum(b) if needs_high else b
    return ranked


def median_filter(flow: Tensor) -> Tensor:
    """The median of each 5x5 patch, by minima and maxima, which are quickest on 16-bit integers.

    Once a patch's columns and then its rows are sorted, its median is on three diagonals.
    """
    height, width = flow.shape[2:]
    steps = (flow * MEDIAN_STEPS_PER_PIXEL).round_().clamp_(-(2**15), 2**15 - 1)
    edged = pad(steps, (2, 2, 2, 2), mode="replicate").short()
    columns = sort_five(edged[..., y : y + height, :] for y in range(5))
    patch = [
        sort_five((rank[..., x : x + width] for x in range(5)), range(3 - y, 6 - y))
        for y, rank in enumerate(columns)
    ]
    low = reduce(torch.maximum, (patch[y][3 - y] for y in range(4)))
    middle = sort_five((patch[y][4 - y] for y in range(5)), [2])[2]
    high = reduce(torch.minimum, (patch[y][5 - y] for y in range(1, 5)))
    return middle.clamp(low.minimum(high), low.maximum(high)) / MEDIAN_STEPS_PER_PIXEL
