"""Regularisers that solve for the whole field at once, so that certain places carry the uncertain ones.

Normalised averaging reaches a few elements; these fill a whole organ from its edges in one step. Their penalties are
diagonal among cosines, so the step is found there, by conjugate gradients, and composed invertibly with the field.
"""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import lru_cache, reduce
from itertools import pairwise
from typing import ClassVar

import numpy as np
from scipy import fft

from priorseg.core import fields
from priorseg.core.deformation import Deformation
from priorseg.core.grid import Grid
from priorseg.core.sampling import resize
from priorseg.core.threads import shared_out
from priorseg.core.types import Array
from priorseg.morphon.equations import Equations
from priorseg.morphon.regularisers import State

LEAST_TENSION = 0.005
_WAVES = 0.65  # the share of the cosines along an axis that is used; the shorter ones are too dear
_ROUNDS = 10
_SLAB = 60_000  # elements that are worked on at once, to stay in the processor's cache


@dataclass(frozen=True, eq=False, kw_only=True)
class Spectral(ABC):
    """Minimises the misfit of Eq. 2 plus a penalty on the field's departure from `rest`, or from zero."""

    rest: Array | None = None
    gain: ClassVar[float] = 1.0  # scales the metric's step
    damping: ClassVar[float] = 0.0  # the cost of a step as such

    @abstractmethod
    def penalty(self, frequencies: Array, grid: Grid) -> Array:
        """The cost of each orthonormal cosine, from its squared frequency in radians per element."""

    def __call__(self, state: State, equations: Equations) -> State:
        deformation = state.deformation
        spacing = deformation.grid.spacing
        step = fields.exponential(self.step(deformation, equations), spacing)
        field = step + fields.displaced(deformation.field, step, spacing)
        return State(deformation.with_field(field), state.accumulated(equations.certainty))

    def step(self, deformation: Deformation, equations: Equations) -> Array:
        """The field to add, (d, *shape)."""
        grid = deformation.grid
        departure = deformation.field if self.rest is None else deformation.field - resize(self.rest, grid.shape)
        analyse = [_cosines(n) for n in grid.shape]
        synthesise = [basis.T for basis in analyse]
        frequencies = reduce(np.add, np.ix_(*[(np.pi * np.arange(len(b)) / b.shape[1]) ** 2 for b in analyse]))
        cost = self.penalty(frequencies, grid).astype(np.float32)
        residual = self.gain * _along_axes(analyse, equations.vector) - cost * _along_axes(analyse, departure)
        cost += self.damping
        preconditioner = 1 / (cost + equations.certainty.mean() / grid.ndim)
        found, direction = np.zeros_like(residual), np.zeros_like(residual)
        last_size = 1.0
        for _ in range(_ROUNDS):
            scaled = preconditioner * residual
            size = float(np.vdot(residual, scaled))
            if size < 1e-12:
                break
            direction = scaled + size / last_size * direction
            last_size = size
            response = cost * direction + _through(equations.matrix, direction, analyse, synthesise)
            length = size / float(np.vdot(direction, response))
            found += length * direction
            residual -= length * response
        return _along_axes(synthesise, found)


@dataclass(frozen=True, eq=False)
class Bending(Spectral):
    """`cost` times the squared second derivatives per element, and `tension` of that for the squared first ones."""

    cost: float
    tension: float = LEAST_TENSION
    gain = 1.4  # real images' local frequency is below the filters' centre, so a plain step falls short
    damping = 0.02  # of the mean certainty

    def penalty(self, frequencies: Array, grid: Grid) -> Array:
        return self.cost * frequencies * (frequencies + self.tension)


@dataclass(frozen=True, eq=False)
class GaussianProcess(Spectral):
    """A Matérn prior with this standard `deviation` and correlation `length`, in mm. A shift is nearly free."""

    deviation: float
    length: float

    def penalty(self, frequencies: Array, grid: Grid) -> Array:
        spectrum = (1 + frequencies * (self.length / grid.spacing.mean()) ** 2) ** -2.5
        variances = self.deviation**2 * spectrum / spectrum.sum()
        variances.flat[0] = (2.5 * self.deviation) ** 2
        return 1 / (variances * math.prod(grid.shape))


@lru_cache(maxsize=64)
def _cosines(length: int) -> Array:
    """Orthonormal rows: the longest waves of the discrete cosine transform."""
    count = max(min(length, 4), round(_WAVES * length))
    return fft.dct(np.eye(length), norm="ortho", axis=0)[:count].astype(np.float32)


def _through(matrix: list[list[Array]], waves: Array, analyse: list[Array], synthesise: list[Array]) -> Array:
    """A u among the cosines, for the field u of these `waves`. Each slab of the first axis is done on its own."""
    slabs = _along_first(synthesise[0], waves)
    count = math.ceil(matrix[0][0].size / _SLAB)

    def apply(rows: slice) -> None:
        move = _along_others(synthesise[1:], slabs[:, rows])
        pull = np.stack(
            [reduce(np.add, (entry[rows] * one for entry, one in zip(row, move, strict=True))) for row in matrix]
        )
        slabs[:, rows] = _along_others(analyse[1:], pull)

    edges = np.unique(np.linspace(0, slabs.shape[1], count + 1).astype(int))
    shared_out(apply, [slice(*ends) for ends in pairwise(edges)], len(matrix) * matrix[0][0].size)
    return _along_first(analyse[0], slabs)


def _along_first(matrix: Array, field: Array) -> Array:
    return (matrix @ field.reshape(*field.shape[:2], -1)).reshape(len(field), -1, *field.shape[2:])


def _along_axes(matrices: list[Array], field: Array) -> Array:
    """Apply one matrix along each axis of a field."""
    return _along_others(matrices[1:], _along_first(matrices[0], field))


def _along_others(matrices: list[Array], field: Array) -> Array:
    for axis, matrix in enumerate(matrices[:-1], 2):
        shape = field.shape
        field = (matrix @ field.reshape(*shape[: axis + 1], -1)).reshape(*shape[:axis], -1, *shape[axis + 1 :])
    return (field.reshape(-1, field.shape[-1]) @ matrices[-1].T).reshape(*field.shape[:-1], -1)
