"""The first half of a pair's registration: its start, how its contrasts are related, and its linear fit."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from priorseg.core.deformation import Deformation
from priorseg.core.errors import InputError
from priorseg.core.geometry import bounding_box, scale_of, transformed
from priorseg.core.grid import Grid
from priorseg.core.image import Image, Kind
from priorseg.core.shading import DARKEST_SHADE
from priorseg.morphon.contrast import Contrast, Pair, expected_contrast, inner_agreement, made_alike
from priorseg.morphon.engine import Estimate, run_schedule
from priorseg.morphon.local_phase import phase_agreement
from priorseg.morphon.metric import Comparison, level_of
from priorseg.morphon.schedule import (
    MOST_ELEMENTS,
    MOST_UNLIKE_ELEMENTS,
    PAIR_METRIC,
    linear_stages,
    spacings,
    working_spacing,
)
from priorseg.morphon.start import find_start, start_across_contrasts

MARGIN = 0.15
"""Of a region's size: what is kept around it, for the filters and for the motion still to be found."""
_DOUBTFUL = 0.45  # an agreement below which the start or the contrast may be another
_ONLY_OUTLINES = 0.35  # how far the inner agreement falls short of the whole, at most, between two people
_CLEARLY_BETTER = 0.15  # in agreement; by less, one poor fit may beat another by chance
_ALIKE = 0.9  # an agreement that leaves no room for shading
_INVERTED = -0.2
_UNLIKE_DETAIL = 1.3  # voxels: CT and MR share nothing finer
_BODY_ACROSS = 300  # voxels along each axis among which the body is looked for

type StartOn = Callable[[Grid], Deformation]
"""Gives the start on any part of the fixed image."""


@dataclass(frozen=True, eq=False)
class Alignment:
    """The overlapping parts of the images, made alike; the pyramid's `levels` in mm; and the `linear` fit.

    `coarse` is the form of the two images that suits the coarse levels of the elastic fit.
    """

    fixed: Image
    moving: Image
    coarse: Pair
    contrast: Contrast
    levels: list[float]
    linear: Estimate
    kinds: tuple[Kind, Kind]

    @property
    def has_hounsfield_units(self) -> bool:
        return "other" not in self.kinds

    @cached_property
    def inner_agreement(self) -> float:
        """At the coarsest level. Hounsfield units mean the same in any two scans, so they need no such test."""
        if self.has_hounsfield_units:
            return 1.0
        level = level_of(self.fixed, self.levels[0])
        moving = self.moving.shrunk(self.levels[0] * scale_of(self.linear.deformation.affine))
        return inner_agreement(Comparison.of(level, moving, self.linear.deformation))

    @property
    def looks_alike(self) -> bool:
        return _DOUBTFUL < self.linear.agreement < self.inner_agreement + _ONLY_OUTLINES

    def beats(self, other: Alignment) -> bool:
        """Where only the outlines of `other` agree, a rigid fit of repainted images need only do as well."""
        gain = self.linear.agreement - other.linear.agreement
        repainted = self.contrast == "different" and other.linear.agreement > _DOUBTFUL
        return gain > _CLEARLY_BETTER or (repainted and gain > 0 and self.inner_agreement > other.inner_agreement)


def align(fixed: Image, moving: Image, initial: StartOn | None, kind: str, resolution: float | None) -> Alignment:
    """Try the plainest account of the pair first, and others only if it fits badly.

    `initial` is the user's start. `kind` and `resolution` are those of `register`.
    """

    def across_contrasts() -> StartOn:
        return initial or partial(Deformation.from_affine, affine=start_across_contrasts(fixed, moving))

    expected = expected_contrast(fixed, moving)
    if expected == "shaded":
        fixed, moving = around_body(fixed), around_body(moving)
    fit = partial(_fitted, fixed, moving, kind, resolution)
    if fixed.kind != moving.kind:
        return fit(across_contrasts(), expected)
    if initial is None:
        searched = find_start(fixed, moving)
        plain = fit(
            partial(Deformation.from_affine, affine=searched.affine), "inverted" if searched.inverted else "same"
        )
    else:
        plain = fit(initial, "same", may_invert=True)
    if expected == "shaded":
        return plain if plain.linear.agreement > _ALIKE else fit(across_contrasts(), expected)
    if plain.looks_alike:
        return plain
    start = across_contrasts()
    best = plain
    for other in (fit(start, "same"), fit(start, "different")):
        if other.beats(best):
            best = other
    return best


def around_body(image: Image) -> Image:
    """So that neither the working resolution nor the result depends on how much air was exported."""
    sparse = image.cropped(tuple(slice(None, None, n // _BODY_ACROSS + 1) for n in image.grid.shape))
    body = sparse.bands.max(0) > DARKEST_SHADE
    body &= True if sparse.mask is None else sparse.mask > 0
    return image.around(sparse.grid.cropped(bounding_box(body)).corners, 0.03) if body.any() else image


def _fitted(
    fixed: Image,
    moving: Image,
    kind: str,
    resolution: float | None,
    start_on: StartOn,
    contrast: Contrast,
    *,
    may_invert: bool = False,
) -> Alignment:
    placed = start_on(fixed.grid).affine
    scale = scale_of(placed)
    fixed = fixed.around(transformed(np.linalg.inv(placed), moving.grid.corners), MARGIN)
    moving = moving.around(transformed(placed, fixed.grid.corners), MARGIN)
    one_contrast = contrast in ("same", "inverted")
    most = MOST_ELEMENTS if one_contrast else MOST_UNLIKE_ELEMENTS
    detail = working_spacing(moving.grid) / scale
    if contrast == "different":
        detail = _UNLIKE_DETAIL * max(detail, working_spacing(fixed.grid))
    finest = resolution or max(working_spacing(fixed.grid, most), detail)
    if fixed.grid.volume / finest**fixed.grid.ndim > 4 * MOST_ELEMENTS:
        raise InputError(f"A resolution of {finest:g} mm is too fine for so large an image; raise it, or give a mask.")
    fixed, moving = fixed.shrunk(finest), moving.shrunk(finest * scale)
    start = start_on(fixed.grid)
    levels = spacings(fixed.grid, finest)
    coarse, fine = made_alike(fixed, moving, contrast, start)
    if may_invert and phase_agreement(Comparison.of(level_of(fine[0], levels[0]), fine[1], start)) < _INVERTED:
        contrast = "inverted"
        coarse, fine = made_alike(fixed, moving, contrast, start)
    # Unlike scans are of one person, whose size does not change; a free scale would squeeze the body into a field.
    schedule = linear_stages(levels, PAIR_METRIC, kind, scaling=one_contrast or kind == "affine")
    linear = run_schedule(*fine, schedule, start)
    return Alignment(*fine, coarse, contrast, levels, linear, (fixed.kind, moving.kind))
