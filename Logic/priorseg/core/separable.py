"""Gaussian smoothing and resizing as one precomputed matrix per axis, which BLAS applies."""

import math
from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from priorseg.core.types import Array

_BLOCK = 64  # output elements per product; the matrices are banded, so blocks keep the cost linear in the length


def resize(values: Array, shape: Sequence[int], sigma: float | Sequence[float] | Array = 0.0) -> Array:
    """Resample `values` (*bands, *old shape) to `shape`, keeping the outer edges as `Grid.resized` does.

    `sigma` smooths too, in elements of the result, for all axes or for each. Enlarging interpolates linearly and
    shrinking averages, so nothing aliases. The result is float32; it is `values` itself when there is nothing to do.
    """
    ndim = len(shape)
    sigmas = [float(sigma)] * ndim if isinstance(sigma, int | float) else [float(s) for s in sigma]
    values = np.asarray(values, np.float32)
    # Shrink first and enlarge last, to carry the least data.
    for axis in sorted(range(-ndim, 0), key=lambda axis: shape[axis] / values.shape[axis]):
        if sigmas[axis] > 0 or shape[axis] != values.shape[axis]:
            values = _along(values, axis, int(shape[axis]), sigmas[axis])
    return values


def smooth(values: Array, sigma: Sequence[float] | Array) -> Array:
    """Gaussian smoothing of the last len(`sigma`) axes; `sigma` is in elements. A constant stays constant."""
    return resize(values, values.shape[-len(sigma) :], sigma)


def _along(values: Array, axis: int, length: int, sigma: float) -> Array:
    before, old, after = values.shape[:axis], values.shape[axis], values.shape[axis:][1:]
    source = values.reshape(math.prod(before), old, -1)
    result = np.empty((len(source), length, source.shape[2]), np.float32)
    for rows, columns, block in _blocks(old, length, sigma):
        if after:
            np.matmul(block, source[:, columns], out=result[:, rows])
        else:
            np.matmul(source[:, columns, 0], block.T, out=result[:, rows, 0])
    return result.reshape(*before, length, *after)


@lru_cache(maxsize=1024)
def _blocks(old: int, new: int, sigma: float) -> list[tuple[slice, slice, Array]]:
    step = old / new
    width = max(step, 1.0)
    reach = 3.5 * sigma * step + width
    size = max(8, int(_BLOCK / width))
    blocks = []
    for start in range(0, new, size):
        centres = np.clip((np.arange(start, min(start + size, new)) + 0.5) * step - 0.5, 0, old - 1)
        columns = slice(max(int(centres[0] - reach), 0), min(int(centres[-1] + reach) + 2, old))
        distance = np.abs(np.arange(old)[columns] - centres[:, None])
        if sigma * step >= 0.5 or step == 1:
            variance = (sigma * step) ** 2 + (width**2 - 1) / 12
            weights = np.exp(-(distance**2) / (2 * variance)) * (distance <= reach)
        else:
            weights = np.clip((width + 1) / 2 - distance, 0, 1)  # the overlap of an old and a new element
        weights[weights < 1e-6] = 0  # denormal products are slow
        block = (weights / weights.sum(1, keepdims=True)).astype(np.float32)
        blocks.append((slice(start, start + size), columns, block))
    return blocks
