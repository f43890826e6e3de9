"""What a metric is given, and what it must give. Each metric has a file of its own."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from priorseg.core.caching import cached_per_object
from priorseg.core.deformation import Deformation
from priorseg.core.geometry import share_within
from priorseg.core.grid import Grid
from priorseg.core.image import Image
from priorseg.core.sampling import resize, sample_linear
from priorseg.core.threads import shared_out
from priorseg.core.types import Array
from priorseg.morphon.equations import Equations


@dataclass(frozen=True, eq=False)
class Level:
    """The fixed image at a stage's spacing. `grid`, the field's, has half the resolution of its `bands`.

    `mask` (*grid.shape) is where it counts. `reduction` is how many times as coarse it is as the image itself.
    """

    grid: Grid
    bands: Array
    mask: Array | None
    reduction: float


@cached_per_object
def level_of(fixed: Image, spacing: float) -> Level:
    """With elements of about `spacing` mm. It is kept, so an atlas is shrunk and filtered once for all patients."""
    grid = fixed.grid.resized(fixed.grid.shape_at(2 * spacing))
    bands = fixed.resized(tuple(2 * n for n in grid.shape)).bands
    mask = None if fixed.mask is None else resize(fixed.mask, grid.shape)
    return Level(grid, bands, mask, max(spacing / fixed.grid.voxel_volume ** (1 / grid.ndim), 1))


@dataclass(frozen=True, eq=False)
class Comparison:
    """The moving image `warped` onto `fixed.bands`, and the `weight` (*fixed.grid.shape) with which both have data."""

    fixed: Level
    warped: Array
    weight: Array

    @classmethod
    def of(cls, fixed: Level, moving: Image, deformation: Deformation) -> Comparison:
        indices = deformation.moving_indices(moving.grid, fixed.bands.shape[1:])
        # Beyond the moving image's edge nothing is known, which is not the same as nothing being there.
        at = indices[(slice(None),) + (slice(None, None, 2),) * fixed.grid.ndim]
        weight = share_within(at, moving.grid.shape)
        if moving.mask is not None:
            weight *= sample_linear(moving.mask, at)
        if fixed.mask is not None:
            weight *= fixed.mask
        return cls(fixed, sample_linear(moving.bands, indices), weight)


type Metric = Callable[[Comparison], Equations]
"""Says at each element of the field how the moving image should move, and how surely.

What it works out from the fixed image alone, it can keep with `cached_per_object`.
"""


@dataclass(frozen=True)
class Blend:
    """Two metrics at once; `second` has this `share` of the certainty."""

    first: Metric
    second: Metric
    share: float

    def __call__(self, comparison: Comparison) -> Equations:
        second, first = shared_out(lambda metric: metric(comparison), (self.second, self.first), comparison.warped.size)
        return Equations((1 - self.share) * first.terms + self.share * second.terms)
