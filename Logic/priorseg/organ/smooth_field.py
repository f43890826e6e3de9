"""The most probable smooth displacement field, given linear evidence about it at each voxel."""

import numpy as np
from scipy.sparse.linalg import LinearOperator, cg

from priorseg.core.grid import Grid
from priorseg.core.types import Array

_PADDING = 1.5  # cosines are level at their ends, so they span more than the grid
_ITERATIONS = 12


class SmoothField:
    """A Matérn Gaussian process on `grid`, as a sum of cosines whose coefficients are standard normal.

    Each component has standard deviation `deviation` and correlation length `length`, in mm; a shift is nearly free.
    """

    def __init__(self, grid: Grid, deviation: float, length: float) -> None:
        self._cosines, squared = [], np.zeros(())
        for size in grid.shape:
            span = size * _PADDING
            frequencies = np.arange(size) * np.pi / span
            cosines = np.sqrt(2) * np.cos((np.arange(size)[:, None] + 0.5 + (span - size) / 2) * frequencies)
            cosines[:, 0] = 1
            self._cosines.append(cosines.astype(np.float32))
            squared = np.add.outer(squared, (frequencies * length / grid.spacing[0]) ** 2)
        spectrum = (1 + squared) ** -2.5
        self._scales = (deviation * np.sqrt(spectrum / spectrum.sum())).astype(np.float32)
        self._scales[0, 0, 0] = 2.5 * deviation
        self._coefficients = np.zeros(3 * spectrum.size, np.float32)

    def solve(self, precision: Array, pull: Array) -> Array:
        """The field u (3, *shape) that minimises u'·`precision`·u - 2·`pull`·u plus the prior's cost.

        `precision` is (3, 3, *shape). Conjugate gradients carry on from the last call's answer.
        """
        shape = (len(self._coefficients),) * 2
        diagonal = (1 + self._scales**2 * np.einsum("iizyx->i", precision)[:, None, None, None]).ravel()
        system = LinearOperator(shape, lambda z: z + self._analyse(times(precision, self._field(z))), dtype=np.float32)
        inverse = LinearOperator(shape, lambda z: z / diagonal, dtype=np.float32)
        self._coefficients = cg(system, self._analyse(pull), self._coefficients, maxiter=_ITERATIONS, M=inverse)[0]
        return self._field(self._coefficients)

    def _field(self, coefficients: Array) -> Array:
        return _along_axes(self._cosines, self._scales * coefficients.reshape(3, *self._scales.shape))

    def _analyse(self, field: Array) -> Array:
        return (self._scales * _along_axes([cosines.T for cosines in self._cosines], field)).ravel()


def times(matrices: Array, vectors: Array) -> Array:
    """At each voxel, a 3 x 3 matrix times a vector."""
    return np.einsum("ij...,j...->i...", matrices, vectors)


def _along_axes(matrices: list[Array], values: Array) -> Array:
    shape = values.shape
    values = matrices[1] @ (values.reshape(-1, shape[3]) @ matrices[2].T).reshape(shape)
    return (matrices[0] @ values.reshape(3, shape[1], -1)).reshape(shape)
