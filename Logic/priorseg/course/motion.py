"""Where each point of the plan lies on a day: one registration, made to pass through the organs' boundaries."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from priorseg.core import fields
from priorseg.core.deformation import Deformation
from priorseg.core.errors import InputError
from priorseg.core.grid import Grid
from priorseg.core.image import Image
from priorseg.core.padding import without_padding
from priorseg.core.progress import Progress, part
from priorseg.core.sampling import smooth
from priorseg.core.types import Array
from priorseg.course.carrying import Way
from priorseg.morphon.alignment import Alignment, align
from priorseg.morphon.engine import Estimate
from priorseg.morphon.registration import bent
from priorseg.morphon.skeleton import Skeleton, skeleton_of

_REACHES = (9.0, 5.0, 3.0, 2.0, 2.0)  # Gaussian sigmas in mm, over which the boundaries' corrections are spread in turn
_SPACING = 2.5  # mm, of the correction
_MOST_ELEMENTS = 500_000


@dataclass(frozen=True, eq=False)
class Motion:
    """A plan point is moved by `correction`, which is nothing far from the organs, and then by `registration`."""

    registration: Deformation
    correction: Deformation | None = None

    def to_day(self, points: Array) -> Array:
        return self.registration.moved(self.correction.moved(points) if self.correction else points)

    def to_plan(self, points: Array) -> Array:
        points = self.registration.unmoved(points)
        return self.correction.unmoved(points) if self.correction else points

    @property
    def way(self) -> Way:
        return Way(self.to_day, self.to_plan)

    def through(self, pairs: Sequence[tuple[Array, Array]]) -> Motion:
        """The motion that takes each pair's plan points (n, 3) to its points on the day, and still does not fold."""
        if not pairs:
            return self
        points, found = (np.concatenate(side) for side in zip(*pairs, strict=True))
        wanted = self.registration.unmoved(found)
        low = points.min(0) - 4 * _REACHES[0]
        size = points.max(0) + 4 * _REACHES[0] - low
        spacing = max(_SPACING, float(np.cbrt(size.prod() / _MOST_ELEMENTS)))
        grid = Grid.upright(tuple(np.ceil(size / spacing)[::-1] + 1), spacing, low)
        nearest = np.ravel_multi_index(tuple(np.rint(grid.to_index(points)).astype(int).T), grid.shape)
        correction = Deformation(grid, np.zeros((3, *grid.shape), np.float32), np.eye(4))
        for reach in _REACHES:
            missing = (wanted - correction.moved(points)) @ grid.axes
            sums = [np.bincount(nearest, one, correction.field[0].size) for one in (np.ones(len(points)), *missing.T)]
            count, *spread = smooth(np.reshape(sums, (4, *grid.shape)), [reach / _SPACING] * 3)
            correction = correction.with_field(correction.field + spread / (count + 0.1 * count.flat[nearest].mean()))
        return replace(self, correction=correction.with_field(fields.unfolded(correction.field, grid.spacing)))


@dataclass(frozen=True, eq=False)
class RegisteredDay:
    """The plan's overview, fixed, and a day's."""

    aligned: Alignment
    final: Estimate

    @classmethod
    def of(cls, plan: Image, day: Image, progress: Progress) -> RegisteredDay:
        """Refuses a scan whose bones are not the plan's."""
        progress(0, "Finding the patient")
        aligned = align(*without_padding(plan, day), None, "elastic", None)
        found = cls(aligned, bent(aligned, 1.0, part(progress, 0.3, 1), may_slide=True))
        if found.skeleton.of_two_people:
            raise InputError(
                "The bones in this scan are not those of the plan, so it shows another patient or another part; "
                "check which scan was chosen."
            )
        return found

    @cached_property
    def skeleton(self) -> Skeleton:
        return skeleton_of(self.aligned, self.final)

    @property
    def motion(self) -> Motion:
        return Motion(self.final.deformation)

    def shows(self, points: Array) -> Array:
        """Which of the day's world `points` (n, 3) lie where its scan has data."""
        day = self.aligned.moving
        known, within = day.with_values(day.values * 0 + 1 if day.mask is None else day.mask).at(points)
        return within & (known > 0.5)
