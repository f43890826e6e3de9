"""The one image type of the numerics."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import SimpleITK as sitk

from priorseg.core.conversion import borrowed, finite, labels_on
from priorseg.core.errors import InputError
from priorseg.core.geometry import within
from priorseg.core.grid import Grid
from priorseg.core.planes import flat_grid, flattened
from priorseg.core.sampling import resize, sample_linear, smooth
from priorseg.core.types import Array, Box

type Kind = Literal["ct", "cone beam", "other"]
"""A cone beam has Hounsfield units, but too shaded for soft tissue to keep its value. Others have no fixed scale."""

AIR = -1000.0
"""Hounsfield units."""
THINNEST = 4
"""The fewest elements along an axis that can be registered."""
_ANTIALIAS = 0.4  # Gaussian sigma in elements, on top of the averaging that shrinking does
_SAMPLES_ACROSS = 40  # voxels along each axis from which the kind is told


@dataclass(frozen=True, eq=False)
class Image:
    """`bands` (bands, *grid.shape); `mask` (*grid.shape), 0 to 1, says where they count, and None means everywhere.

    The bands are never changed in place.
    """

    bands: Array
    grid: Grid
    mask: Array | None = None
    kind: Kind = "other"

    @classmethod
    def of(cls, image: sitk.Image, name: str = "The image", mask: sitk.Image | None = None) -> Image:
        """A user's image, checked, and in 2D if it has one slice. `mask` is nonzero where it counts, on any grid.

        Little of a large scan may be needed, so its voxels are borrowed; resizing makes them float32.
        """
        own = Grid.of(image)
        grid = flat_grid(own)
        if grid.ndim not in (2, 3) or min(grid.shape) < THINNEST:
            size = " x ".join(map(str, image.GetSize()))
            raise InputError(f"{name} is {size} voxels; give a 2D or 3D image at least {THINNEST} voxels each way.")
        bands = finite(np.moveaxis(borrowed(image).reshape(*grid.shape, -1), -1, 0), name)
        inside = None if mask is None else labels_on(grid, flattened(mask), f"{name}'s mask") != 0
        if inside is not None and not inside.any():
            raise InputError(f"{name}'s mask covers none of it; check that the mask belongs to this image.")
        return cls(bands, grid, inside, kind_of(bands))

    @property
    def values(self) -> Array:
        """The only band."""
        return self.bands[0]

    def with_values(self, values: Array) -> Image:
        """The image with other bands, or with one band of shape `grid.shape`."""
        return replace(self, bands=values.reshape(-1, *self.grid.shape))

    def grey(self) -> Image:
        """The mean of the bands."""
        return self if len(self.bands) == 1 else self.with_values(self.bands.mean(0, dtype=np.float32))

    def cropped(self, box: Box) -> Image:
        mask = None if self.mask is None else self.mask[box]
        return Image(self.bands[(slice(None), *box)], self.grid.cropped(box), mask, self.kind)

    def around(self, points: Array, margin: float) -> Image:
        """The part that holds world `points` (n, d), with a `margin` as a share of their spread."""
        return self.cropped(self.grid.box_around(points, margin * np.ptp(points, axis=0).mean(), THINNEST))

    def resized(self, shape: tuple[int, ...], antialias: float = _ANTIALIAS) -> Image:
        sigma = [antialias * (new < 0.8 * old) for new, old in zip(shape, self.grid.shape, strict=True)]
        mask = None if self.mask is None else resize(self.mask, shape)
        bands = np.ascontiguousarray(resize(self.bands, shape, sigma))
        return Image(bands, self.grid.resized(shape), mask, self.kind)

    def shrunk(self, spacing: float, antialias: float = _ANTIALIAS) -> Image:
        """The image at about `spacing` mm along the axes where it is clearly finer than that."""
        own = self.grid.spacing
        return self.resized(self.grid.shape_at(np.where(own < 0.8 * spacing, spacing, own)), antialias)

    def blurred(self, sigma: float) -> Image:
        """Smoothed by a Gaussian of `sigma` mm."""
        return self.with_values(smooth(self.bands, sigma / self.grid.spacing))

    def at(self, points: Array) -> tuple[Array, Array]:
        """The only band at world `points` (..., d), and which of them lie within the grid."""
        indices = np.moveaxis(self.grid.to_index(points), -1, 0)
        return sample_linear(self.values, indices), within(indices, self.grid.shape)


def kind_of(bands: Array) -> Kind:
    """Hounsfield units have fat or air well below zero, and if calibrated, a peak of soft tissue just above water."""
    sparse_box = tuple(slice(None, None, max(n // _SAMPLES_ACROSS, 1)) for n in bands.shape)
    ordered = np.sort(bands[sparse_box].astype(np.float32), axis=None)
    if ordered[len(ordered) // 100] >= -60:
        return "other"
    # Of the body alone, so that the air around it does not count.
    darker, below, tissue, above, brighter = np.diff(np.searchsorted(ordered, [-500, -60, 0, 80, 160, np.inf]))
    return "ct" if tissue > max(0.05 * (darker + brighter), 1.5 * above, below) else "cone beam"
