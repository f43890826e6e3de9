"""What a corrected day adds to a plan."""

from __future__ import annotations

import zlib
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
from scipy import ndimage

from priorseg.core.errors import InputError
from priorseg.core.grid import Grid
from priorseg.core.image import Image
from priorseg.core.progress import Progress, part, tracked
from priorseg.core.sampling import smooth
from priorseg.core.structures import Structure, Structures
from priorseg.core.types import Array
from priorseg.course.carrying import Way, carried, united
from priorseg.course.motion import Motion, RegisteredDay
from priorseg.course.organs import PlannedOrgan, detail_around, example_of
from priorseg.course.packing import PackedScan
from priorseg.course.placing import shown_boundaries, way_of
from priorseg.course.plan import Plan

_WHOLE = 0.9  # of an organ's boundary, that a day must show for its shape to be learned
_LEAST_OVERLAP = 0.1  # Dice with the carried structure
_SMALLEST_CHECKED = 5e3  # mm³; a smaller structure may be missed altogether by a good registration
_CORRECTED_WEIGHT = 1.1  # of a day against the plan: where two differ widely, the later stands
_BLEND, _THIN = 2.0, 1.5  # Gaussian sigmas in mm


@dataclass(frozen=True, eq=False)
class LearnedDay:
    """All that is needed to learn a day again, once another has been removed.

    `organs` are its masks of those that have m-reps, and `detail` the scan about them. `changes` has for each structure
    the flat indices of the plan's voxels at which the day's, brought back, differs from the plan's.
    """

    id: str
    checksum: int  # of the scan
    organs: Structures
    detail: PackedScan | None
    changes: dict[str, Array]


def checksum_of(scan: Image) -> int:
    return zlib.crc32(np.ascontiguousarray(scan.values[::2, ::3, ::3], np.float32).tobytes())


def learned_day(
    plan: Plan,
    drawn: Structures,
    scan: Image,
    registered: RegisteredDay,
    corrected: Structures,
    day: str,
    progress: Progress,
) -> tuple[LearnedDay, dict[str, PlannedOrgan]]:
    """The day, and the organs that have learned it. `corrected` have the names of `drawn`, the plan's own."""
    by_name = {one.name: one for one in drawn}
    for one in corrected:
        _check_is_same(by_name[one.name], drawn, one, corrected, registered)
    shown = shown_boundaries(plan, registered, _WHOLE)
    masks = Structures(corrected.grid, tuple(one for one in corrected if one.name in shown))
    detail = PackedScan.of(detail_around(masks.members, masks.grid, scan)) if masks else None
    learned = LearnedDay(day, checksum_of(scan), masks, detail, {})
    organs = organs_with(plan.organs, learned, part(progress, 0, 0.7))
    pairs = [
        (organs[one.name].boundary.points, organs[one.name].model.cases[-1].contour + one.centre(masks.grid))
        for one in masks
        if organs[one.name] is not plan.organs[one.name]
    ]
    motion = registered.motion.through(pairs)
    first = replace(plan, structures=drawn)
    changes = {
        one.name: _changes(by_name[one.name], one, corrected.grid, first, registered, motion)
        for one in tracked(corrected.members, part(progress, 0.7, 1), "Learning the structures")
    }
    return replace(learned, changes=changes), organs


def organs_with(organs: Mapping[str, PlannedOrgan], day: LearnedDay, progress: Progress) -> dict[str, PlannedOrgan]:
    found, detail = dict(organs), day.detail.unpacked() if day.detail else None
    for one in tracked(day.organs.members, progress, "Learning the organs"):
        assert detail is not None
        with suppress(InputError):  # no m-rep fits it today; it still has its vote
            model = organs[one.name].model.with_example(example_of(one, day.organs.grid, detail))
            found[one.name] = replace(organs[one.name], model=model)
    return found


def voted(drawn: Structures, days: Sequence[LearnedDay]) -> Structures:
    """Each of the plan's structures as most of its days have it. Between evenly split outlines it lies halfway."""
    members = []
    for one in drawn:
        changes = [day.changes[one.name] for day in days if one.name in day.changes]
        flat, counts = np.unique(np.concatenate([np.zeros(0, np.int32), *changes]), return_counts=True)
        if not len(flat):
            members.append(one)
            continue
        indices = np.array(np.unravel_index(flat, drawn.grid.shape))
        box = tuple(
            slice(min(s.start, i.min()), max(s.stop, i.max() + 1)) for s, i in zip(one.box, indices, strict=True)
        )
        at = tuple(indices - np.array([[side.start] for side in box]))
        shares = one.within(box).astype(np.float32)
        shares[at] = np.abs(shares[at] - counts * _CORRECTED_WEIGHT / (1 + len(changes) * _CORRECTED_WEIGHT))
        inside = shares > 0.5
        inside[at] = (shares[at] + smooth(shares, _BLEND / drawn.grid.spacing)[at]) > 1
        members.append(one.with_voxels(box, inside))
    return Structures(drawn.grid, tuple(members))


def _check_is_same(
    planned: Structure, drawn: Structures, today: Structure, corrected: Structures, registered: RegisteredDay
) -> None:
    if planned.voxels * drawn.grid.voxel_volume < _SMALLEST_CHECKED:
        return
    expected = carried(planned, drawn.grid, registered.motion.way, corrected.grid)
    if today.overlap(expected) < _LEAST_OVERLAP * min(today.voxels, expected.voxels):
        raise InputError(
            f"'{today.name}' is not where the plan's structure of that name lies on this scan; "
            "check its name, and that it was drawn on this scan."
        )


def _changes(
    planned: Structure, today: Structure, grid: Grid, plan: Plan, registered: RegisteredDay, motion: Motion
) -> Array:
    """Differences one voxel thin come from resampling and from the hand, and are left out as noise."""
    own = plan.structures.grid
    way = way_of(planned, plan, registered, motion)
    back = carried(today, grid, Way(way.back, way.there), own)
    box = united([planned, back]).box
    differs = planned.within(box) ^ back.within(box)
    thin = np.maximum(_THIN / own.spacing, 0.8)
    differs &= ndimage.maximum_filter(smooth(differs, thin) > 0.62, 1 + 2 * np.ceil(thin).astype(int))
    indices = np.argwhere(differs) + [side.start for side in box]
    indices = indices[registered.shows(way.there(own.to_world(indices)))]
    return np.ravel_multi_index(tuple(indices.T), own.shape).astype(np.int32)
