"""Array programs in other styles: periodic grids, ODE ensembles, mixtures and geometry."""

import math

import torch
from torch import Tensor

from benchmarks.workloads import Step, Wrap


def _gradient(field: Tensor, dim: int) -> Tensor:
    return 0.5 * (field.roll(-1, dim) - field.roll(1, dim))


def _neighbour_sum(field: Tensor) -> Tensor:
    return field.roll(1, 0) + field.roll(-1, 0) + field.roll(1, 1) + field.roll(-1, 1)


def fluid_roll(wrap: Wrap) -> Step:
    """One step of periodic incompressible flow at 512 x 512, with ten Jacobi pressure sweeps."""
    torch.manual_seed(0)
    size, dt, viscosity = 512, 0.2, 0.1
    angles = torch.arange(size) * (2.0 * math.pi / size)
    u = angles.sin()[:, None] * angles.cos()[None, :] + 0.01 * torch.randn(size, size)
    v = -angles.cos()[:, None] * angles.sin()[None, :] + 0.01 * torch.randn(size, size)
    pressure = torch.zeros(size, size)

    def transport(field: Tensor, u: Tensor, v: Tensor) -> Tensor:
        advection = u * _gradient(field, 0) + v * _gradient(field, 1)
        diffusion = viscosity * (_neighbour_sum(field) - 4.0 * field)
        return field + dt * (diffusion - advection)

    @wrap
    def advance(u: Tensor, v: Tensor, pressure: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        u, v = transport(u, u, v), transport(v, u, v)
        divergence = _gradient(u, 0) + _gradient(v, 1)
        for _ in range(10):
            pressure = 0.25 * (_neighbour_sum(pressure) - divergence)
        return u - _gradient(pressure, 0), v - _gradient(pressure, 1), pressure

    def step() -> tuple[Tensor, Tensor, float]:
        nonlocal u, v, pressure
        u, v, pressure = advance(u, v, pressure)
        return u, v, (u * u + v * v).mean().item()

    return step


def _lorenz(state: Tensor) -> Tensor:
    x, y, z = state.unbind(dim=-1)
    return torch.stack([10.0 * (y - x), x * (28.0 - z) - y, x * y - 8.0 / 3.0 * z], dim=-1)


def lorenz_rk4(wrap: Wrap) -> Step:
    """Four Runge-Kutta steps of 100,000 Lorenz systems, stored as rows of xyz."""
    torch.manual_seed(0)
    state, dt = torch.randn(100_000, 3) + torch.tensor([1.0, 1.0, 20.0]), 0.005

    @wrap
    def rk4(state: Tensor) -> Tensor:
        k1 = _lorenz(state)
        k2 = _lorenz(state + 0.5 * dt * k1)
        k3 = _lorenz(state + 0.5 * dt * k2)
        k4 = _lorenz(state + dt * k3)
        return state + dt / 6.0 * (k1 + 2.0 * k2 + 2.0 * k3 + k4)

    def step() -> tuple[Tensor, Tensor]:
        nonlocal state
        for _ in range(4):
            state = rk4(state)
        return state, state.std(dim=0)

    return step


def gaussian_mixture(wrap: Wrap) -> Step:
    """One EM iteration of sixteen diagonal Gaussians on 30,000 points in 8 dimensions."""
    torch.manual_seed(0)
    n, dim, k = 30_000, 8, 16
    points = 2.0 * torch.randn(k, dim)[torch.arange(n) % k] + torch.randn(n, dim)
    weights, means, variances = torch.full((k,), 1.0 / k), points[:k].clone(), torch.ones(k, dim)

    @wrap
    def iterate(weights: Tensor, means: Tensor, variances: Tensor) -> tuple[Tensor, ...]:
        scaled = (points.unsqueeze(1) - means).square() / variances
        log_density = -0.5 * (scaled + torch.log(2.0 * math.pi * variances)).sum(-1)
        joint = log_density + weights.log()
        evidence = torch.logsumexp(joint, dim=1, keepdim=True)
        responsibility = (joint - evidence).exp()
        mass = responsibility.sum(0).unsqueeze(1)
        means = responsibility.T @ points / mass
        spread = responsibility.unsqueeze(-1) * (points.unsqueeze(1) - means).square()
        return mass.squeeze(1) / n, means, spread.sum(0) / mass + 1e-6, evidence.mean()

    def step() -> tuple[Tensor, Tensor, float]:
        nonlocal weights, means, variances
        weights, means, variances, likelihood = iterate(weights, means, variances)
        return means, variances, likelihood.item()

    return step


def _random_boxes(count: int) -> Tensor:
    corner = 800.0 * torch.rand(count, 2)
    return torch.cat([corner, corner + 20.0 + 200.0 * torch.rand(count, 2)], dim=1)


def _area(boxes: Tensor) -> Tensor:
    return (boxes[:, 2] - boxes[:, 0]) * (boxes[:, 3] - boxes[:, 1])


def box_iou(wrap: Wrap) -> Step:
    """Match 8,000 anchor boxes with 300 objects by intersection over union."""
    torch.manual_seed(0)
    anchors, objects = _random_boxes(8000), _random_boxes(300)

    @wrap
    def match(anchors: Tensor, objects: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        top_left = torch.maximum(anchors[:, None, :2], objects[:, :2])
        bottom_right = torch.minimum(anchors[:, None, 2:], objects[:, 2:])
        overlap = (bottom_right - top_left).clamp(min=0)
        intersection = overlap[..., 0] * overlap[..., 1]
        iou = intersection / (_area(anchors)[:, None] + _area(objects) - intersection)
        best, index = iou.max(dim=1)
        return best, index.masked_fill(best < 0.5, -1), iou.amax(dim=0)

    def step() -> tuple[Tensor, Tensor, Tensor]:
        return match(anchors, objects)

    return step
