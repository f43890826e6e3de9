"""Ways to turn one iteration's equations into a plausible deformation."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from priorseg.core import fields
from priorseg.core.deformation import Deformation, centred_positions
from priorseg.core.geometry import mixed, rotation, skew
from priorseg.core.grid import Grid
from priorseg.core.sampling import smooth
from priorseg.core.types import Array
from priorseg.morphon.equations import TINY, Equations
from priorseg.morphon.sdm import DeformationModel

REGULARIZATIONS = ("affine", "elastic", "sdm", "sdm+elastic")
DEFAULT_REGULARIZATION = "sdm+elastic"
MODE_SCHEDULE = (1, 2, 5, 10, 30)


@dataclass(frozen=True)
class State:
    """The accumulated deformation, and its accumulated certainty c_a on the same grid."""

    deformation: Deformation
    certainty: Array

    def accumulated(self, certainty: Array) -> Array:
        """Eq. 4 for the certainty."""
        return (self.certainty**2 + certainty**2) / (self.certainty + certainty + TINY)


type Regulariser = Callable[[State, Equations], State]
"""Takes one step from what a metric says."""


def rigid(state: State, equations: Equations) -> State:
    """Project on the rigid motions, weighted by certainty. The field stays as it is; T changes."""
    deformation = state.deformation
    ndim = equations.ndim
    turns = [np.pad(skew(angles), ((0, 0), (0, 1))) for angles in np.eye(ndim * (ndim - 1) // 2)]
    shifts = [np.pad(step[:, None], ((0, 0), (ndim, 0))) for step in np.eye(ndim)]
    basis = _motion_fields(np.array(turns + shifts), deformation.grid)
    angles, shift = np.split(_fit(equations, basis, equations.vector), [len(turns)])
    step = np.column_stack([rotation(angles) - np.eye(ndim), shift])
    return State(deformation.absorbing(step, deformation.field), state.accumulated(equations.certainty))


def affine(state: State, equations: Equations) -> State:
    """Like `rigid`, with the affine fields."""
    deformation = state.deformation
    step = _fit(equations, _affine_fields(deformation.grid), equations.vector).reshape(equations.ndim, -1)
    return State(deformation.absorbing(step, deformation.field), state.accumulated(equations.certainty))


@dataclass(frozen=True)
class Statistical:
    """Project the accumulated field on the affine fields and the first `modes` of `model` (Eq. 6).

    The weights are this image's own certainties, not the training mean, so that a missing limb says nothing, and
    `prior` is the cost of one standard deviation of a mode, in mm² of mean squared misfit.
    """

    model: DeformationModel
    modes: int
    prior: float = 0.01

    def __call__(self, state: State, equations: Equations) -> State:
        deformation = state.deformation
        mean, modes = self.model.at(deformation.grid.shape)
        modes = modes[: self.modes]
        wanted = equations.times((deformation.field - mean)[None])[0] + equations.vector
        linear = _affine_fields(deformation.grid)
        ridge = np.repeat([0, self.prior * wanted[0].size], [len(linear), len(modes)])
        step, coefficients = np.split(_fit(equations, np.concatenate([linear, modes]), wanted, ridge), [len(linear)])
        field = mean + np.tensordot(coefficients.astype(np.float32), modes, 1)
        return State(
            deformation.absorbing(step.reshape(equations.ndim, -1), field), state.accumulated(equations.certainty)
        )


@dataclass(frozen=True)
class Elastic:
    """Normalised averaging (Eq. 3) and accumulation (Eq. 4), composing invertible steps as Janssens et al. do.

    Sigmas are in elements of the field: `step_sigma` smooths each increment, and `field_sigma` the accumulated field.
    `gain` scales the step, since Eq. 4 halves it and real images' local frequency is below the filters' centre.
    """

    step_sigma: float = 1.5
    field_sigma: float = 0.7
    gain: float = 2.0

    def __call__(self, state: State, equations: Equations) -> State:
        deformation = state.deformation
        spacing = deformation.grid.spacing
        averaged = equations.averaged(self.step_sigma)
        certainty = averaged.certainty
        share = self.gain * certainty / (state.certainty + certainty + TINY)
        step = fields.exponential(averaged.solve() * share, spacing)
        field = step + fields.displaced(deformation.field, step, spacing)
        certainty = state.accumulated(certainty)
        field = normalised_average(field, certainty + 0.05, self.field_sigma)
        return State(deformation.with_field(field), certainty)


def normalised_average(field: Array, certainty: Array, sigma: float) -> Array:
    """Eq. 3: ((c d) * g) / (c * g) for each component d of `field`, with a Gaussian g of `sigma` elements."""
    blurred = smooth(np.concatenate([field * certainty, certainty[None]]), [sigma] * len(field))
    return blurred[:-1] / blurred[-1]


def _affine_fields(grid: Grid) -> Array:
    return _motion_fields(np.eye(grid.ndim * (grid.ndim + 1)).reshape(-1, grid.ndim, grid.ndim + 1), grid)


def _motion_fields(motions: Array, grid: Grid) -> Array:
    """(k, d, *shape) from `motions` (k, d, d + 1), which act on `centred_positions`."""
    return mixed(motions.reshape(-1, grid.ndim + 1), centred_positions(grid)).reshape(-1, grid.ndim, *grid.shape)


def _fit(equations: Equations, basis: Array, wanted: Array, ridge: Array | float = 0.0) -> Array:
    """The coefficients p of the fields B in `basis` that solve (B' A B + ridge) p = B' `wanted`."""
    flat = basis.reshape(len(basis), -1)
    normal = (equations.times(basis).reshape(flat.shape) @ flat.T).astype(float)
    return np.linalg.solve(normal + np.diag(1e-4 * normal.diagonal() + 1e-6 + ridge), flat @ wanted.ravel())
