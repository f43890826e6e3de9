"""Bone, which keeps its shape: the frame against which motion is measured, and the proof of whose scan this is."""

from dataclasses import dataclass

import numpy as np

from priorseg.core.deformation import Deformation
from priorseg.core.geometry import rigid_fit
from priorseg.core.image import Image
from priorseg.core.sampling import resize, smooth
from priorseg.core.types import Array
from priorseg.morphon.alignment import Alignment
from priorseg.morphon.engine import Estimate, Stage, run_schedule
from priorseg.morphon.local_intensity import FAR, LocalIntensity
from priorseg.morphon.regularisers import rigid

_RAMP = 1.0, 0.08  # where bone begins on the scale of `made_alike`, and over what it becomes certain
_LEAST_BONE = 20e3  # mm³
_SPACING = 3.0  # mm
_ANOTHER_PERSON = 0.33  # an agreement


@dataclass(frozen=True, eq=False)
class Skeleton:
    """`motion` takes fixed points to moving ones. `agreement`, up to 1, is None where the scans show no bone."""

    motion: Array
    agreement: float | None

    @property
    def of_two_people(self) -> bool:
        return self.agreement is not None and self.agreement < _ANOTHER_PERSON


def skeleton_of(aligned: Alignment, final: Estimate) -> Skeleton:
    """One person's bones lie on each other after a rigid motion; two people's do not, whatever a field can do."""
    deformation, comparison = final.deformation, final.comparison
    grid = deformation.grid
    seen = comparison.weight > comparison.weight.max() / 2
    bone = seen & (resize(_bone(comparison.fixed.bands[0]), grid.shape) > 0.3)
    has_bone = aligned.has_hounsfield_units and np.count_nonzero(bone) * grid.voxel_volume > _LEAST_BONE
    points = grid.to_world(np.argwhere(bone if has_bone else seen | ~seen.any()))
    start = rigid_fit(points, deformation.moved(points))
    if not has_bone:
        return Skeleton(start, None)
    fixed, moving = (one.with_values(_bone(one.bands)) for one in (aligned.fixed.around(points, 0.05), aligned.moving))
    spacing = max(_SPACING, aligned.levels[-1])
    found = fitted_rigidly(fixed, moving, start, 2 * spacing, spacing)
    last = found.comparison
    first, second = (
        smooth(one[0], [0.5] * grid.ndim) - smooth(one[0], [2.0] * grid.ndim) for one in (last.fixed.bands, last.warped)
    )
    weight = resize(last.weight, first.shape)
    spread = float(np.vdot(weight * first, first)) * float(np.vdot(weight * second, second))
    return Skeleton(found.deformation.affine, float(np.vdot(weight * first, second)) / (spread + 1e-9) ** 0.5)


def _bone(values: Array) -> Array:
    return np.clip((values - _RAMP[0]) / _RAMP[1], 0, 1)


def fitted_rigidly(fixed: Image, moving: Image, start: Array, *spacings: float) -> Estimate:
    schedule = [Stage(spacing, 4, LocalIntensity(FAR), rigid) for spacing in spacings]
    return run_schedule(fixed, moving, schedule, Deformation.from_affine(fixed.grid, start))
