"""Checking the user's images, masks and landmarks, and cutting out the part that matters."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import SimpleITK as sitk
from numpy.typing import ArrayLike
from scipy import ndimage

from priorseg.appearance.sampling import Volume
from priorseg.core.errors import InputError
from priorseg.core.grid import Grid
from priorseg.core.images import finite, labels_on
from priorseg.core.separable import resize
from priorseg.core.types import Array
from priorseg.mrep.boundary import ball_radius, bounding_box
from priorseg.mrep.fitting import Outline

CONTEXT = 2.0
"""How far around an organ its surroundings are learned, in organ radii."""
VOXELS_PER_RADIUS = 25
"""Images finer than this are averaged down."""
_LEAST_VOXELS = 30


class Source:
    """A whole scan. It is neither copied nor converted, since only a little of it is ever needed finely."""

    def __init__(self, image: sitk.Image, name: str = "The image") -> None:
        if image.GetDimension() != 3 or min(image.GetSize()) < 4 or image.GetNumberOfComponentsPerPixel() != 1:
            raise InputError(f"{name} is not a 3D scan with one value per voxel and 4 or more slices; choose another.")
        self.image, self.name = image, name
        self.grid = Grid.of(image)
        self._values = sitk.GetArrayViewFromImage(image)

    def overview(self, spacing: float) -> Volume:
        """The whole scan, thinned out to voxels of at most `spacing` mm where it is finer."""
        box = tuple(slice(None, None, max(int(spacing / own), 1)) for own in self.grid.spacing)
        return Volume(finite(self._values[box].astype(np.float32), self.name), self.grid.cropped(box))

    def around(self, centre: Array, reach: Array, spacing: float) -> Volume:
        """The part within `reach` (3,) mm of `centre`, averaged down to `spacing` mm where it is finer."""
        box = box_around(self.grid, centre, reach)
        grid = self.grid.cropped(box)
        if min(grid.shape) < 2:
            raise InputError(f"{self.name} does not reach to where the organ should be; check the landmarks.")
        coarse = grid.with_spacing(np.where(grid.spacing < 0.8 * spacing, spacing, grid.spacing))
        coarse = grid.resized(tuple(max(n, 2) for n in coarse.shape))
        return Volume(resize(finite(self._values[box].astype(np.float32), self.name), coarse.shape), coarse)

    def in_hounsfield_units(self) -> bool:
        """Fat and air are well below zero in a CT, and nothing is in an MR image."""
        return bool(np.percentile(self.overview(self.grid.extent.max() / 50).values, 2) < -50)


def box_around(grid: Grid, centre: Array, reach: Array) -> tuple[slice, ...]:
    """The part of `grid` that holds everything within `reach` (3,) mm of `centre` along the world's axes."""
    return bounding_box(grid.to_index(centre[None]), grid.shape, np.abs(np.linalg.inv(grid.matrix)) @ reach)


def checked_landmarks(landmarks: ArrayLike | None, source: Source) -> Array | None:
    """Base and apex as a (2, 3) array, if they are two distinct points in or near the scan."""
    if landmarks is None:
        return None
    points = np.asarray(landmarks, float)
    if points.shape != (2, 3) or not np.isfinite(points).all() or np.allclose(points[0], points[1]):
        raise InputError("The landmarks must be two different points, base then apex, as a (2, 3) array in LPS mm.")
    middle = (np.array(source.grid.shape) - 1) / 2
    if np.any((np.abs(source.grid.to_index(points) - middle) - middle) * source.grid.spacing > 10):
        raise InputError(f"{source.name} does not contain its landmarks; check that they are this scan's, in LPS mm.")
    return points


@dataclass(frozen=True, eq=False)
class Example:
    """One contoured case, cut down to the organ and its surroundings."""

    image: Volume
    hounsfield: bool
    mask: Array
    mask_grid: Grid
    outline: Outline
    radius: float
    landmarks: Array | None

    @classmethod
    def of(cls, image: sitk.Image, mask: sitk.Image, landmarks: ArrayLike | None, case: str) -> Example:
        source = Source(image, f"The image of {case}")
        inside = labels_on(source.grid, mask, f"The mask of {case}") != 0
        if np.count_nonzero(inside) < _LEAST_VOXELS:
            raise InputError(
                f"The mask of {case} has under {_LEAST_VOXELS} voxels inside its image; "
                "check the label, and that the two belong together."
            )
        box = tuple(
            slice(max(part.start - 4, 0), part.stop + 4) for part in ndimage.find_objects(inside.view(np.uint8))[0]
        )
        inside, grid = inside[box].copy(), source.grid.cropped(box)
        # An m-rep is one solid; stray specks and holes would only pull it out of shape.
        pieces = ndimage.label(inside, np.ones((3, 3, 3)))[0]
        solid = ndimage.binary_fill_holes(pieces == 1 + np.bincount(pieces[inside] - 1).argmax())
        outline, radius = Outline.of(solid, grid), ball_radius(solid.sum() * grid.voxel_volume)
        reach = np.abs(outline.points - outline.centre).max(0) + (CONTEXT + 0.5) * radius
        crop = source.around(outline.centre, reach, radius / VOXELS_PER_RADIUS)
        return cls(
            crop, source.in_hounsfield_units(), inside, grid, outline, radius, checked_landmarks(landmarks, source)
        )
