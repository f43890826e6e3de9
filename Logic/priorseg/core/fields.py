"""Displacement fields on a grid: composing, exponentiating, inverting and keeping them free of folds.

A field has shape (d, *shape) and holds millimetres along the array's axes; `spacing` is (d,), in array order.
"""

import itertools
from functools import reduce

import numpy as np

from priorseg.core.geometry import element_indices, per_axis
from priorseg.core.sampling import sample_linear, smooth
from priorseg.core.threads import shared_out
from priorseg.core.types import Array

LEAST_JACOBIAN = 0.1


def displaced(values: Array, field: Array, spacing: Array) -> Array:
    """`values` (*bands, *shape) read at x + field(x)."""
    return sample_linear(values, element_indices(field.shape[1:]) + field * per_axis(1 / spacing))


def exponential(velocity: Array, spacing: Array) -> Array:
    """The invertible field that flowing along `velocity` gives, by scaling and squaring."""
    longest = float(np.abs(velocity).max() / spacing.min())
    squarings = int(np.ceil(np.log2(max(2 * longest, 1))))
    field = velocity * 0.5**squarings
    for _ in range(squarings):
        field = field + displaced(field, field, spacing)
    return field


def inverted(field: Array, spacing: Array, at: Array, tolerance: float = 0.01) -> Array:
    """g with g(y) + field(y + g(y)) = 0, to `tolerance` elements, at the indices `at` (d, *points)."""
    steps = field * per_axis(1 / spacing)
    targets = at.reshape(len(at), -1)
    found = targets - sample_linear(steps, targets)
    pending: Array = np.arange(targets.shape[1])
    gain: Array = np.full(len(pending), 0.9, np.float32)
    last_error: Array = np.full(len(pending), np.inf, np.float32)
    for _ in range(100):
        guess = found.take(pending, axis=1)
        miss = guess + sample_linear(steps, guess) - targets.take(pending, axis=1)
        error = np.square(miss).sum(0)
        # Where the field stretches more than twofold the plain iteration swings, so it is damped there.
        gain = np.where(error > 0.9 * last_error, np.maximum(0.6 * gain, 0.2), gain)
        found[:, pending] = guess - gain * miss
        unsettled = np.flatnonzero(error > tolerance**2)
        if not len(unsettled):
            break
        pending, gain, last_error = pending[unsettled], gain[unsettled], error[unsettled]
    return (found - targets).reshape(at.shape) * spacing.astype(np.float32).reshape(-1, *[1] * (at.ndim - 1))


def jacobians(field: Array, spacing: Array) -> Array:
    """Per cell between elements, the least det(I + grad u) at its corners, which bounds the interpolated field's."""
    ndim = len(field)
    mapped = element_indices(field.shape[1:]) + field * per_axis(1 / spacing)
    edges = [np.diff(mapped, axis=axis + 1) for axis in range(ndim)]

    def at(corner: tuple[slice, ...]) -> Array:
        columns = [edge[(..., *corner[:axis], slice(None), *corner[axis + 1 :])] for axis, edge in enumerate(edges)]
        return _determinant([list(column) for column in columns])

    corners = list(itertools.product((slice(-1), slice(1, None)), repeat=ndim))
    return reduce(np.minimum, shared_out(at, corners, field.size))


def _determinant(rows: list[list[Array]]) -> Array:
    if len(rows) == 1:
        return rows[0][0]
    terms = [entry * _determinant([row[:k] + row[k + 1 :] for row in rows[1:]]) for k, entry in enumerate(rows[0])]
    return sum(terms[2::2], terms[0]) - sum(terms[3::2], terms[1])


def unfolded(field: Array, spacing: Array) -> Array:
    """`field`, smoothed around any place where its Jacobian is under LEAST_JACOBIAN until none is left."""
    ndim = len(field)
    for attempt in itertools.count():
        squeezed = jacobians(field, spacing) < LEAST_JACOBIAN
        if not squeezed.any():
            break
        reach = [1 + attempt / 4] * ndim
        near = smooth(np.pad(squeezed, (0, 1)), reach)
        field = field + np.minimum(near * (4 * reach[0]) ** ndim, 1) * (smooth(field, reach) - field)
    return field
