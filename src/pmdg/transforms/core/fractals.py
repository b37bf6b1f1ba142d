"""Mixing pictures made from a seed: iterated function systems, and Julia and Mandelbrot sets."""

import numpy as np
from PIL import Image, ImageFilter

from pmdg.runtime.random import stream
from pmdg.transforms.kernels.fractals import chaos_game, escape

SIDE = 256

_POINTS = 100_000
_ITERATIONS = 100
_LEAST_CONTRAST = 0.1


def fractal(index: int) -> np.ndarray:
    """A uint8 picture, 256×256×3. The two kinds alternate."""
    rng = stream(0, "fractal", index)
    return _escape_time(rng) if index % 2 else _iterated_system(rng)


def _iterated_system(rng: np.random.Generator) -> np.ndarray:
    """After Anderson and Farrell, "Improving Fractal Pre-training" (2022)."""
    density = _density(_attractor(rng), rng)
    clouds = _diamond_square(rng)
    figure = (density + rng.random(), rng.uniform(0.3, 1), rng.uniform(0.5, 1))
    ground = (
        clouds * rng.uniform(0.25, 1) + rng.random(),
        clouds * rng.uniform(0.1, 0.3) + rng.uniform(0.4, 0.6),
        clouds * rng.uniform(0.3, 0.6) + rng.uniform(0.4, 0.6),
    )
    hue, saturation, value = (np.where(density > 0, *pair) * 255 for pair in zip(figure, ground, strict=True))
    # The authors read a byte as a hue on a scale of 180.
    hue = (hue.astype(np.int32) & 255) * 256 // 180
    planes = [plane.astype(np.uint8) for plane in (hue, saturation.clip(0, 255), value.clip(0, 255))]
    picture = Image.merge("HSV", [Image.fromarray(plane) for plane in planes]).convert("RGB")
    if rng.random() < 0.5:
        bell = np.exp(-np.array([1, 0, 1]) / (2 * rng.uniform(0.5, 1) ** 2))
        picture = picture.filter(ImageFilter.Kernel((3, 3), np.outer(bell, bell).ravel().tolist()))
    return np.asarray(picture)


def _attractor(rng: np.random.Generator) -> np.ndarray:
    """Points, 2×N, of a system of two to four contractions."""
    scales = _singular_values(int(rng.integers(2, 5)), rng)
    linear = np.array([_orthogonal(rng) @ np.diag(pair) @ _orthogonal(rng) for pair in scales])
    offsets = rng.uniform(-1, 1, (len(scales), 2, 1))
    areas = scales.prod(axis=1)
    chance = rng.random(_POINTS, np.float32) * areas.sum()
    choices = sum((chance > bound).view(np.uint8) for bound in areas.cumsum()[:-1])
    points = np.empty((2, _POINTS), np.float32)
    points[:, :1] = np.linalg.solve(np.eye(2) - linear[0], offsets[0])
    chaos_game(np.concatenate([linear, offsets], axis=2), np.asarray(choices), points)
    return points


def _singular_values(count: int, rng: np.random.Generator) -> np.ndarray:
    """Pairs σ₁ ≥ σ₂ whose Σ(σ₁ + 2σ₂) gives an attractor that is neither too sparse nor solid."""

    def between(low: float, high: float) -> float:
        return low + rng.random() * (high - low)

    budget = between(5 + count, 6 + count) / 2
    pairs = []
    for later_maps in range(count - 1, 0, -1):
        larger = between(max(0, budget / 3 - later_maps), min(1, budget))
        budget -= larger
        smaller = between(max(0, (budget - 3 * later_maps) / 2), min(larger, budget / 2))
        budget -= 2 * smaller
        pairs.append((larger, smaller))
    smaller = between(max(0, (budget - 1) / 2), budget / 3)
    return np.array([*pairs, (budget - 2 * smaller, smaller)])


def _orthogonal(rng: np.random.Generator) -> np.ndarray:
    angle = rng.uniform(0, 2 * np.pi)
    return np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]]) * rng.choice(
        [-1, 1], 2
    )


def _density(points: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Counts, scaled to at most 1, in a random window and with a random 3×3 stamp for each point."""
    low, high = points.min(axis=1, keepdims=True), points.max(axis=1, keepdims=True)
    extent = np.maximum(high - low, 1e-6)
    centre = (low + high) / 2 + extent * rng.uniform(-0.2, 0.2, (2, 1))
    scale = SIDE / (extent * rng.uniform(0.5, 2, (2, 1)))
    # Points outside the window are clipped into a margin that is never drawn.
    padded = SIDE + 4
    x, y = (
        ((points - np.float32(centre)) * np.float32(scale) + padded / 2).clip(0, padded - 1).astype(np.int32)
    )
    counts = np.bincount(y * padded + x, minlength=padded**2).reshape(padded, padded).astype(np.float32)
    stamp, stamped = rng.integers(1, 2**9), np.zeros((SIDE, SIDE), np.float32)
    for bit, (down, across) in enumerate(np.ndindex(3, 3)):
        if stamp >> bit & 1:
            stamped += counts[1 + down :, 1 + across :][:SIDE, :SIDE]
    return stamped / max(stamped.max(), 1)


def _diamond_square(rng: np.random.Generator) -> np.ndarray:
    field, decay, level = rng.random((2, 2), np.float32), rng.uniform(0.4, 0.8), 0
    while len(field) <= SIDE:
        finer = rng.random((2 * len(field) - 1,) * 2, np.float32) - 0.5
        finer *= np.exp(-decay * level)
        finer[::2, ::2] = field
        finer[1::2, 1::2] += (field[:-1, :-1] + field[:-1, 1:] + field[1:, :-1] + field[1:, 1:]) / 4
        for grid in (finer, finer.T):
            corners, centres = grid[::2, ::2], grid[1::2, 1::2]
            centres = np.concatenate([centres[:1], centres, centres[-1:]])
            grid[::2, 1::2] += (corners[:, :-1] + corners[:, 1:] + centres[:-1] + centres[1:]) / 4
        field, level = finer, level + 1
    return field[:SIDE, :SIDE]


def _escape_time(rng: np.random.Generator) -> np.ndarray:
    while True:
        shade = _shade(*_draw_window(rng), trap=rng.uniform(-1, 1, 2).astype(np.float32))
        frequencies, phases = np.array([rng.uniform(1, 4, (3, 1, 1)), rng.random((3, 1, 1))], np.float32)
        planes = 0.5 + 0.5 * np.cos(2 * np.pi * (frequencies * shade + phases))
        if planes.std(axis=(1, 2)).mean() >= _LEAST_CONTRAST:
            return np.stack(list((planes * 255).astype(np.uint8)), axis=-1)


def _draw_window(rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Each pixel's z and c, near the edge of the Mandelbrot set's main body, where the detail is."""
    turn, tilt = np.exp(2j * np.pi * rng.random(2))
    edge = complex(turn / 2 - turn**2 / 4) + complex(*rng.normal(0, 0.02, 2))
    axis = np.linspace(-1, 1, SIDE, dtype=np.float32)
    grid = (axis + 1j * axis[:, None]) * complex(tilt)
    if rng.random() < 0.5:
        return grid * 0.3 * 5 ** rng.random() + complex(*rng.uniform(-0.5, 0.5, 2)), np.full_like(grid, edge)
    window = edge + grid * 0.01 * 50 ** rng.random()
    return window, window


def _shade(start: np.ndarray, constant: np.ndarray, trap: np.ndarray) -> np.ndarray:
    """Grows with the time that a pixel takes to escape, and with its orbit's distance from `trap`."""
    z, c = (np.stack([plane.real, plane.imag], axis=1) for plane in (start, constant))
    steps, nearest = np.zeros((SIDE, SIDE), np.float32), np.full((SIDE, SIDE), 1e9, np.float32)
    escape(z, c, trap, _ITERATIONS, steps, nearest)
    log_radius = np.log(np.maximum(z[:, 0] ** 2 + z[:, 1] ** 2, 2)) / 2
    smooth_steps = np.where(steps < _ITERATIONS, np.maximum(steps - np.log2(log_radius), 0), steps)
    return np.log1p(smooth_steps) / np.log1p(np.float32(_ITERATIONS)) + np.sqrt(np.sqrt(nearest))
