"""A small U-Net (Ronneberger et al., doi:10.1007/978-3-319-24574-4_28) on numpy's matrix product, in any dimension.

Values are (channels, *shape) in float32. A step returns its output, and a function that takes the loss's slope by
that output back to its input.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from priorseg.core.types import Array

type Back = Callable[[Array], Array]
type Step = Callable[[Array], tuple[Array, Back]]

WIDTHS = (8, 24, 40, 48)
"""The channels at each level; a level has half the resolution of the one before."""
BLOCK = 2 ** (len(WIDTHS) - 1)
"""Every side of an input is a multiple of this."""
_MOMENTUM, _DECAY = 0.9, 0.02


class Layer:
    """A convolution over `side` (1 or 3) elements along each axis.

    A row of `matrix` makes one output channel: the weights, ordered as (*kernel, input channels), and then the bias.
    """

    def __init__(self, matrix: Array, side: int) -> None:
        self.matrix, self.side = matrix, side
        self.slope = np.zeros_like(matrix)

    def __call__(self, values: Array, *, first: bool = False) -> tuple[Array, Back]:
        """Going back leaves the loss's `slope` by the matrix. The `first` layer goes no further."""
        kernel = (self.side,) * (values.ndim - 1)
        weights = self.matrix[:, :-1].reshape(len(self.matrix), *kernel, len(values))
        windows = _Windows(values, kernel)

        def back(slope: Array) -> Array:
            self.slope[:, :-1] = windows.against(slope).reshape(len(slope), -1)
            self.slope[:, -1] = slope.sum(_space(slope))
            return slope if first else _Windows(slope, kernel).times(np.flip(weights, _space(slope)).swapaxes(0, -1))

        return windows.times(weights) + self.matrix[:, -1].reshape(-1, *[1] * len(kernel)), back


class _Windows:
    """Every element's neighbours within its own slice, as the columns of a matrix.

    In a padded array that is read flat, a neighbour is a constant offset away, so the rows are plain copies. The
    neighbouring slices are added up after the product, which keeps the matrix a third as large.
    """

    def __init__(self, values: Array, kernel: tuple[int, ...]) -> None:
        channels, *shape = values.shape
        self._inner = tuple(map(slice, (None, *shape)))
        self._depth = kernel[0]
        if self._depth == 1:
            self._wide, self._matrix = tuple(shape), values.reshape(channels, -1)
            return
        self._wide = (shape[0], *(n + 1 for n in shape[1:]))  # one zero ends a row and begins the next
        strides = [math.prod(self._wide[axis + 1 :]) for axis in range(len(shape))]
        padded = np.zeros((channels, shape[0] + 2, *self._wide[1:]), np.float32)
        padded[:, 1:][self._inner] = values
        flat = padded.reshape(channels, -1)
        starts = [np.dot((1, *steps), strides) for steps in itertools.product((-1, 0, 1), repeat=len(shape) - 1)]
        self._matrix = np.concatenate([flat[:, start : start + math.prod(self._wide)] for start in starts])

    def times(self, weights: Array) -> Array:
        rows = weights.swapaxes(0, 1).reshape(-1, len(self._matrix))
        parts = (rows @ self._matrix).reshape(self._depth, -1, *self._wide)
        total = parts[self._depth // 2]
        if self._depth > 1:
            total[:, 1:] += parts[0, :, :-1]
            total[:, :-1] += parts[2, :, 1:]
        return total[self._inner]

    def against(self, slope: Array) -> Array:
        """The loss's slope by the weights of `times`, from that by its result."""
        parts = np.zeros((len(slope), self._depth, *self._wide), np.float32)
        total = parts[:, self._depth // 2]
        total[self._inner] = slope
        if self._depth > 1:
            parts[:, 0, :-1], parts[:, 2, 1:] = total[:, 1:], total[:, :-1]
        return parts.reshape(-1, self._matrix.shape[1]) @ self._matrix.T


class UNet:
    """`matrices` are those of the first layer, of the last, and of four for each further level."""

    def __init__(self, matrices: Sequence[Array]) -> None:
        sides = [3, 1, *[1, 3, 3, 1] * (len(matrices) // 4)]
        self.layers = [Layer(matrix, side) for matrix, side in zip(matrices, sides, strict=True)]

    @classmethod
    def random(cls, inputs: int, outputs: int, ndim: int, rng: np.random.Generator) -> UNet:
        """An untrained network, whose outputs are all zero."""

        def matrix(rows: int, columns: int, gain: float) -> Array:
            weights = rng.standard_normal((rows, columns), np.float32) * (gain * math.sqrt(2 / columns))
            return np.pad(weights, ((0, 0), (0, 1)))

        matrices = [matrix(WIDTHS[0], inputs * 3**ndim, 1), matrix(outputs, WIDTHS[0], 0)]
        for outer, inner in itertools.pairwise(WIDTHS):
            cell, window = outer * 2**ndim, inner * 3**ndim
            matrices += [matrix(inner, cell, 1), matrix(inner, window, 0.5), matrix(inner, window, 0.5)]
            matrices += [matrix(cell, inner, 0.3)]
        return cls(matrices)

    def __call__(self, values: Array) -> tuple[Array, Back]:
        first, last, *rest = self.layers
        deeper: list[Step] = []
        for level in reversed(range(0, len(rest), 4)):
            down, before, after, up = rest[level : level + 4]
            middle = [_added(_standardised, before, _rectified), *deeper, _added(_standardised, after, _rectified)]
            deeper = [_added(_folded, down, _rectified, *middle, up, _unfolded)]
        return _through([partial(first, first=True), _rectified, *deeper, _rectified, last], values)


class Muon:
    """Momentum with each layer's step orthogonalised (Jordan et al., 2024); here it needs a third of Adam's steps."""

    def __init__(self, network: UNet) -> None:
        self._layers = network.layers
        self._momenta = [np.zeros_like(layer.matrix) for layer in self._layers]

    def step(self, rate: float) -> None:
        """Change the network in place, by the slopes that going back has left."""
        # Every case pulls equally hard, so that a badly placed one cannot undo the rest.
        length = math.hypot(*(np.linalg.norm(layer.slope) for layer in self._layers)) + 1e-12
        for layer, momentum in zip(self._layers, self._momenta, strict=True):
            momentum *= _MOMENTUM
            momentum += layer.slope / length
            layer.matrix *= 1 - rate * _DECAY
            layer.matrix -= rate * _orthogonalised(layer.slope / length + _MOMENTUM * momentum)


def _orthogonalised(matrix: Array) -> Array:
    """With its rows of unit length, and its singular values alike."""
    if len(matrix) > len(matrix.T):
        return _orthogonalised(matrix.T).T * math.sqrt(len(matrix) / len(matrix.T))
    values, vectors = np.linalg.eigh(matrix @ matrix.T)
    return (vectors / np.sqrt(np.maximum(values, 0) + 1e-4 * values[-1] + 1e-30)) @ vectors.T @ matrix


def _through(steps: Sequence[Step], values: Array) -> tuple[Array, Back]:
    backs = []
    for step in steps:
        values, own = step(values)
        backs.append(own)

    def back(slope: Array) -> Array:
        for own in reversed(backs):
            slope = own(slope)
        return slope

    return values, back


def _added(*steps: Step) -> Step:
    """The input plus what `steps` make of it."""

    def step(values: Array) -> tuple[Array, Back]:
        change, back = _through(steps, values)
        return values + change, lambda slope: slope + back(slope)

    return step


def _rectified(values: Array) -> tuple[Array, Back]:
    return np.maximum(values, 0), lambda slope: slope * (values > 0)


def _standardised(values: Array) -> tuple[Array, Back]:
    """Each channel with zero mean and unit spread."""
    mean = partial(np.mean, axis=_space(values), keepdims=True)
    centred = values - mean(values)
    scale = (mean(centred * centred) + 0.01) ** -0.5
    result = centred * scale
    return result, lambda slope: (slope - mean(slope) - result * mean(slope * result)) * scale


def _folded(values: Array) -> tuple[Array, Back]:
    """At half the resolution, with the elements of each cell as channels."""
    return np.concatenate([values[corner] for corner in _corners(values)]), lambda slope: _unfolded(slope)[0]


def _unfolded(values: Array) -> tuple[Array, Back]:
    corners = _corners(values)
    result = np.empty((len(values) // len(corners), *(2 * n for n in values.shape[1:])), np.float32)
    for corner, part in zip(corners, np.split(values, len(corners)), strict=True):
        result[corner] = part
    return result, lambda slope: _folded(slope)[0]


def _corners(values: Array) -> list[tuple[slice, ...]]:
    return list(itertools.product([slice(None)], *[(slice(0, None, 2), slice(1, None, 2))] * (values.ndim - 1)))


def _space(values: Array) -> tuple[int, ...]:
    return tuple(range(1, values.ndim))
