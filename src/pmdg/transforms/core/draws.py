"""Random numbers for a batch of images. An image's draws depend only on its row in the whole batch."""

import math
from collections.abc import Sequence

import numpy as np

# Each call starts this far along the generator's sequence: its period over the golden ratio, made odd.
_STRIDE = 0x9E3779B97F4A7C15F39CC0605CEDC835


class RowDraws:
    """Each method returns an array of `count` × `shape`, for the rows from `first_row` on.

    Every distribution here takes a fixed amount of the generator's output for each value, so the rows that
    belong to other ranks can be skipped.
    """

    def __init__(self, rng: np.random.Generator, count: int, first_row: int = 0) -> None:
        self._bits = np.random.PCG64(rng.bit_generator.random_raw())
        self._rng = np.random.Generator(self._bits)
        self.count, self._first_row = count, first_row
        self._used = 0

    def unit(self, shape: tuple[int, ...] = ()) -> np.ndarray:
        """Uniform from 0 up to 1."""
        per_row = math.prod(shape)
        self._bits.advance(_STRIDE - self._used + self._first_row * per_row)
        self._used = (self._first_row + self.count) * per_row
        return self._rng.random((self.count, *shape))

    def uniform(
        self, low: float | np.ndarray, high: float | np.ndarray, shape: tuple[int, ...] = ()
    ) -> np.ndarray:
        return low + (high - low) * self.unit(shape)

    def coin(self, probability: float = 0.5, shape: tuple[int, ...] = ()) -> np.ndarray:
        return self.unit(shape) < probability

    def sign(self, shape: tuple[int, ...] = ()) -> np.ndarray:
        return np.sign(self.uniform(-1, 1, shape))

    def integers(self, least: int, most: int | np.ndarray, shape: tuple[int, ...] = ()) -> np.ndarray:
        """Both ends are included."""
        return least + (self.unit(shape) * (most - least + 1)).astype(np.int64)

    def choice(self, options: Sequence[int], shape: tuple[int, ...] = ()) -> np.ndarray:
        return np.array(options)[self.integers(0, len(options) - 1, shape)]

    def permutation(self, length: int) -> np.ndarray:
        return self.unit((length,)).argsort()

    def beta_near_one(self, beta: float, shape: tuple[int, ...] = ()) -> np.ndarray:
        """Beta(β, 1). One minus this is Beta(1, β)."""
        return self.unit(shape) ** (1 / beta)

    def shares(self, length: int) -> np.ndarray:
        """Dirichlet(1, …, 1)."""
        waits = -np.log1p(-self.unit((length,)))
        return waits / waits.sum(axis=1, keepdims=True)
