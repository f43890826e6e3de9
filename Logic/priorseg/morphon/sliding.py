"""Organs that slide past a still body wall, as the liver and lungs do with a breath.

A coarse level drags the wall along with the organ, further than a fine level can reach to bring it back. So between
levels each element may jump: to a neighbour's displacement, or to none at all.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np
from scipy import ndimage

from priorseg.core.deformation import Deformation
from priorseg.core.image import Image
from priorseg.core.progress import Progress
from priorseg.core.sampling import resize, smooth
from priorseg.core.types import Array
from priorseg.morphon.engine import Estimate, Stage, run_schedule
from priorseg.morphon.search import features
from priorseg.morphon.spectral import Bending

_DETAIL = 1.5  # elements: coarser structure is alike on both sides of a sliding surface
_WINDOW = 0.6  # elements of the field over which displacements are compared
_NEIGHBOUR = 3  # elements of the field
_LEAST_DRAG = 2.0  # elements; the fine levels undo less by themselves
_LEAST_STILL = 0.15  # of the image's detail
_BETTER, _CLEARLY_BETTER = 0.9, 0.7  # ratios of misfits
_JUMPING_LEVELS = 3  # before the finest


class _Detail:
    """Two images' fine structure at `spacing` mm, with unit spread, and how well a deformation aligns it."""

    def __init__(self, fixed: Image, moving: Image, spacing: float) -> None:
        self.fixed, self.moving = (features(image, spacing, _DETAIL, edges=False) for image in (fixed, moving))

    def misfit(self, deformation: Deformation, shape: tuple[int, ...]) -> Array:
        warped = deformation.warp(self.moving.values, self.moving.grid, self.fixed.grid.shape)
        return resize(np.square(warped - self.fixed.values), shape, _WINDOW)


def partly_still(fixed: Image, moving: Image, linear: Deformation, spacing: float) -> bool:
    """Whether much of the image fits where the headers put it, and clearly better there than under `linear`."""
    drag = np.linalg.norm(linear.moved(fixed.grid.centre[None]) - fixed.grid.centre)
    if not _LEAST_DRAG * spacing < drag < fixed.grid.size / 4:
        return False
    detail = _Detail(fixed, moving, spacing)
    shape = tuple(max(n // 3, 1) for n in detail.fixed.grid.shape)
    still, moved = (detail.misfit(one, shape) for one in (Deformation.from_affine(fixed.grid), linear))
    energy = resize(np.square(detail.fixed.values), shape, _WINDOW)
    return bool(energy[(still < _CLEARLY_BETTER * moved) & (still < energy)].sum() > _LEAST_STILL * energy.sum())


def run_sliding(fixed: Image, moving: Image, schedule: Sequence[Stage], progress: Progress) -> Estimate:
    """A `schedule` of bending stages from the headers' alignment. Each bends the field away from its last jumps."""
    deformation = Deformation.from_affine(fixed.grid)
    first = max(len(schedule) - 1 - _JUMPING_LEVELS, 0)
    pending = list(schedule[:first])
    rest = None
    for stage, finer in pairwise(schedule[first:]):
        progress(0, "Registering")
        pending.append(_about(rest, stage, schedule[-1].iterations))
        deformation = run_schedule(fixed, moving, pending, deformation).deformation
        detail = _Detail(fixed, moving, finer.spacing)
        deformation = _jumped(detail, _jumped(detail, deformation))
        rest = deformation.field
        pending = [_about(rest, stage, 1)]
    pending.append(_about(rest, schedule[-1], schedule[-1].iterations))
    return run_schedule(fixed, moving, pending, deformation, progress)


def _about(rest: Array | None, stage: Stage, iterations: int) -> Stage:
    assert isinstance(stage.regulariser, Bending)
    return replace(stage, iterations=iterations, regulariser=replace(stage.regulariser, rest=rest))


def _jumped(detail: _Detail, deformation: Deformation) -> Deformation:
    shape = deformation.grid.shape
    best = deformation.field.copy()
    least = detail.misfit(deformation, shape)

    def consider(field: Array, ratio: float) -> None:
        misfit = detail.misfit(deformation.with_field(field), shape)
        better = misfit < ratio * least
        np.copyto(best, field, where=better)
        np.copyto(least, misfit, where=better)

    consider(np.zeros_like(best), _CLEARLY_BETTER)  # within an even organ, such as a bladder, anything fits
    own = best.copy()
    for axis, length in enumerate(shape, 1):
        for step in (-_NEIGHBOUR, _NEIGHBOUR):
            consider(own.take(np.arange(length) + step, axis, mode="clip"), _BETTER)
    # A median drops lone jumps, and keeps the step at a sliding surface.
    best = ndimage.median_filter(best, (1, *[3] * len(shape)))
    return deformation.with_field(smooth(best, [0.5] * len(shape)))
