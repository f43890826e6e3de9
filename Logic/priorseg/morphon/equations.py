"""From phase differences to displacement: the weighted least squares of Sjöstrand et al., Eqs. 1 and 2."""

from __future__ import annotations

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from priorseg.core.separable import smooth
from priorseg.core.types import Array
from priorseg.morphon.filters import directions

TINY = np.float32(1e-12)
_DAMPING = 0.02  # of the mean certainty: where the images show nothing, nothing moves


@dataclass(frozen=True)
class Equations:
    """The normal equations A v = b at every element, for a displacement v in mm along the array axes.

    `terms` is (d (d + 1) / 2 + d, *shape): A's upper triangle, then b. The certainty averages 1.
    """

    terms: Array

    @property
    def ndim(self) -> int:
        return self.terms.ndim - 1

    @property
    def matrix(self) -> list[list[Array]]:
        """A, as views."""
        return [[self.terms[k] for k in row] for row in _layout(self.ndim)]

    @property
    def vector(self) -> Array:
        """b, shape (d, *shape)."""
        return self.terms[-self.ndim :]

    @property
    def certainty(self) -> Array:
        """The trace of A, which is the sum of the filters' certainties."""
        return self.terms[_layout(self.ndim).diagonal()].sum(0)

    def times(self, fields: Array) -> Array:
        """A u, for fields u of shape (k, d, *shape)."""
        return np.einsum("ij...,kj...->ki...", self.terms[_layout(self.ndim)], fields)

    def averaged(self, sigma: float) -> Equations:
        """Normalised averaging (Eq. 3) with A as the certainty, so that a long bone constrains one direction only."""
        return Equations(smooth(self.terms, [sigma] * self.ndim))

    def solve(self) -> Array:
        """v, shape (d, *shape), by elimination on whole arrays; A is positive definite, so it needs no pivots."""
        a, b, ndim = self.matrix, list(self.vector), self.ndim
        for i in range(ndim):
            a[i][i] = a[i][i] + _DAMPING
        for i in range(ndim):
            for row in range(i + 1, ndim):
                factor = a[i][row] / a[i][i]
                b[row] = b[row] - factor * b[i]
                for column in range(row, ndim):
                    a[row][column] = a[row][column] - factor * a[i][column]
        for i in reversed(range(ndim)):
            for column in range(i + 1, ndim):
                b[i] = b[i] - a[i][column] * b[column]
            b[i] = b[i] / a[i][i]
        return np.stack(b)


def phase_equations(products: Array, mm_per_radian: Array, weight: Array | None = None) -> Equations:
    """Sum Eq. 2 over bands and filters, from `products` Q = q_fixed * conj(q_moving), (bands, filters, *shape).

    The displacement along a filter is arg Q times `mm_per_radian` (d,), which the paper leaves out. Its certainty
    is sqrt|Q| cos²(arg Q / 2), times `weight` (*shape).
    """
    shape = products.shape[2:]
    real, size = np.ascontiguousarray(products.real), np.abs(products)
    phase = np.arctan2(np.ascontiguousarray(products.imag), real)
    size += TINY
    real += size
    certainty = np.divide(real, np.sqrt(size, out=size), out=real).reshape(-1, products[0, 0].size)
    phase = phase.reshape(certainty.shape)
    phase *= certainty
    normals, outer = _tables(len(shape), len(products))
    terms = np.concatenate([outer @ certainty, (normals * mm_per_radian[:, None]).astype(np.float32) @ phase])
    terms = terms.reshape(-1, *shape)
    if weight is not None:
        terms *= weight
    terms *= 1 / (Equations(terms).certainty.mean() + TINY)
    return Equations(terms)


@lru_cache
def _layout(ndim: int) -> Array:
    rows, columns = np.triu_indices(ndim)
    layout = np.empty((ndim, ndim), int)
    layout[rows, columns] = layout[columns, rows] = np.arange(len(rows))
    return layout


@lru_cache
def _tables(ndim: int, bands: int) -> tuple[Array, Array]:
    normals = np.tile(directions(ndim), (bands, 1)).T
    rows, columns = np.triu_indices(ndim)
    return normals, normals[rows] * normals[columns]
