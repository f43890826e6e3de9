"""Reading arrays between their elements, at any points or on a whole new grid, in float32.

This is the inner loop of both methods. scipy's map_coordinates works in float64, one band at a time, and is
several times slower. Smoothing and resizing are one precomputed matrix per axis, which BLAS applies.
"""

import itertools
import math
from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from priorseg.core.geometry import within
from priorseg.core.threads import one_blas_thread, shared_out
from priorseg.core.types import Array

_CHUNK = 65536  # points at a time: few enough for the processor's cache, and so many that threads seldom queue
_BLOCK = 64  # output elements per product; the matrices are banded, so blocks keep the cost linear in the length


def sample_linear(values: Array, indices: Array | Sequence[Array]) -> Array:
    """Interpolate `values` (*bands, *shape) linearly at `indices` (d, *points); returns (*bands, *points).

    Indices are continuous and in array order. Beyond the edge, the edge's value continues.
    """
    ndim = len(indices)
    bands, shape = values.shape[:-ndim], values.shape[-ndim:]
    flat = np.ascontiguousarray(values, np.float32).reshape(-1, math.prod(shape))
    where = np.asarray(indices, np.float32)
    points = where.shape[1:]
    where = where.reshape(ndim, -1)
    strides = [math.prod(shape[axis + 1 :]) for axis in range(ndim)]
    steps = [(0, stride if n > 1 else 0) for stride, n in zip(strides, shape, strict=True)]
    corners = [sum(corner) for corner in itertools.product(*steps)]
    last = np.array(shape, np.float32)[:, None] - 1
    last_cell = np.maximum(last - 1, 0)
    result = np.empty((len(flat), where.shape[1]), np.float32)

    def interpolate(start: int) -> None:
        fraction = np.minimum(np.maximum(where[:, start : start + _CHUNK], 0), last)
        cell = np.minimum(np.floor(fraction), last_cell)
        fraction -= cell
        first = _flat_index(cell, strides)
        for band, out in zip(flat, result, strict=True):
            found = [band[corner:].take(first, mode="clip") for corner in corners]
            for axis in reversed(range(ndim)):
                for low, high in zip(found[::2], found[1::2], strict=True):
                    high -= low
                    high *= fraction[axis]
                    low += high
                found = found[::2]
            out[start : start + _CHUNK] = found[0]

    shared_out(interpolate, range(0, where.shape[1], _CHUNK), result.size)
    return result.reshape(*bands, *points)


def sample_nearest(values: Array, indices: Array) -> Array:
    """Like `sample_linear` for labels: the nearest element, in the type of `values`."""
    ndim = len(indices)
    bands, shape = values.shape[:-ndim], values.shape[-ndim:]
    where = indices.reshape(ndim, -1)
    flat = values.reshape(*bands, -1)
    strides = [math.prod(shape[axis + 1 :]) for axis in range(ndim)]
    result = np.empty((*bands, where.shape[1]), values.dtype)
    for start in range(0, where.shape[1], _CHUNK):
        cell = np.rint(where[:, start : start + _CHUNK])
        for along, n in zip(cell, shape, strict=True):
            along.clip(0, n - 1, out=along)
        result[..., start : start + _CHUNK] = flat.take(_flat_index(cell, strides), axis=-1, mode="clip")
    return result.reshape(*bands, *indices.shape[1:])


def _flat_index(cell: Array, strides: Sequence[int]) -> Array:
    whole = cell.astype(np.int32)
    first = whole[-1]
    for axis, stride in enumerate(strides[:-1]):
        whole[axis] *= stride
        first += whole[axis]
    return first.astype(np.intp)


def sample_labels(labels: Array, indices: Array) -> Array:
    """The label with the largest linear weight at `indices` (d, *points): smoother than the nearest; 0 outside."""
    shape = labels.shape
    last = np.array(shape, np.float32)[:, None] - 1
    at = np.minimum(np.maximum(indices.reshape(len(shape), -1), 0), last)
    cell = np.minimum(np.floor(at), np.maximum(last - 1, 0))
    first = np.ravel_multi_index(tuple(cell.astype(np.intp)), shape)
    offsets = np.array(list(itertools.product((0, 1), repeat=len(shape))))
    flat = labels.ravel()
    found = np.stack([flat[step:].take(first) for step in np.ravel_multi_index(tuple(offsets.T), shape, mode="clip")])
    border = np.flatnonzero((found != found[0]).any(0))
    rivals = found[:, border]
    fraction = at[:, border] - cell[:, border]
    weights = np.where(offsets[..., None], fraction, 1 - fraction).prod(1)
    votes = np.stack([((rivals == rival) * weights).sum(0) for rival in rivals])
    found[0, border] = np.take_along_axis(rivals, votes.argmax(0)[None], 0)[0]
    return found[0].reshape(indices.shape[1:]) * within(indices, shape)


def evenly_chosen(count: int, most: int) -> list[int]:
    """Up to `most` of the numbers below `count`, evenly spaced."""
    return np.linspace(0, count - 1, min(count, most)).round().astype(int).tolist()


@one_blas_thread()  # results resize lazily, outside any job; a woken BLAS thread then spins for a tenth of a second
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

    def apply(piece: tuple[slice, slice, Array]) -> None:
        rows, columns, block = piece
        if after:
            np.matmul(block, source[:, columns], out=result[:, rows])
        else:
            np.matmul(source[:, columns, 0], block.T, out=result[:, rows, 0])

    shared_out(apply, _blocks(old, length, sigma), max(source.size, result.size) // 4)
    return result.reshape(*before, length, *after)


@lru_cache(maxsize=1024)
def _blocks(old: int, new: int, sigma: float) -> list[tuple[slice, slice, Array]]:
    step = old / new
    width = max(step, 1.0)
    reach = 3.5 * sigma * step + width
    size = max(8, int(_BLOCK / width))
    if new > size:
        size = math.ceil(new / (2 * math.ceil(new / size / 2)))  # an even number of equal blocks, for two threads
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
