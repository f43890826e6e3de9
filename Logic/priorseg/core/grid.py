"""The one geometry type: where an array's elements lie in the world."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from priorseg.core.types import Array

if TYPE_CHECKING:
    import SimpleITK as sitk


@dataclass(frozen=True, eq=False)
class Grid:
    """A regular grid in any dimension d: `world = origin + matrix @ index`.

    Indices, `shape` and `spacing` are in array order, (z, y, x). World points are in ITK's order and frame:
    (x, y, z), LPS, millimetres. Both are given as rows, shape (..., d).
    """

    shape: tuple[int, ...]
    matrix: Array
    origin: Array

    @classmethod
    def of(cls, image: sitk.Image) -> Grid:
        """The grid of a SimpleITK image."""
        direction = np.reshape(image.GetDirection(), (image.GetDimension(), -1))
        return cls(image.GetSize()[::-1], (direction * image.GetSpacing())[:, ::-1], np.array(image.GetOrigin()))

    @classmethod
    def upright(cls, shape: tuple[int, ...], spacing: ArrayLike = 1.0, origin: ArrayLike = 0.0) -> Grid:
        """A grid along the world's axes; `spacing` is in array order."""
        ones = np.ones(len(shape))
        return cls(tuple(int(n) for n in shape), np.diag(ones * np.asarray(spacing))[::-1], ones * np.asarray(origin))

    @classmethod
    def from_array(cls, packed: Array) -> Grid:
        """Undo `to_array`."""
        return cls(tuple(int(n) for n in packed[0]), packed[2:], packed[1])

    def to_array(self) -> Array:
        """The grid as one (d + 2, d) array, for a model file."""
        return np.vstack([self.shape, self.origin, self.matrix])

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @cached_property
    def spacing(self) -> Array:
        return np.linalg.norm(self.matrix, axis=0)

    @cached_property
    def axes(self) -> Array:
        """(d, d): column k is the world direction of array axis k."""
        return self.matrix / self.spacing

    @property
    def extent(self) -> Array:
        """Length along each array axis, edge to edge."""
        return self.spacing * self.shape

    @property
    def voxel_volume(self) -> float:
        """In mm³, or mm² in 2D."""
        return abs(float(np.linalg.det(self.matrix)))

    @cached_property
    def centre(self) -> Array:
        return self.to_world((np.array(self.shape) - 1) / 2)

    def to_world(self, indices: ArrayLike) -> Array:
        return np.asarray(indices) @ self.matrix.T + self.origin

    def to_index(self, points: ArrayLike) -> Array:
        return (np.asarray(points) - self.origin) @ np.linalg.inv(self.matrix).T

    def cropped(self, box: tuple[slice, ...]) -> Grid:
        """The grid of `array[box]`."""
        kept = [range(n)[part] for n, part in zip(self.shape, box, strict=True)]
        steps, starts = [k.step for k in kept], [k.start for k in kept]
        return Grid(tuple(len(k) for k in kept), self.matrix * steps, self.to_world(starts))

    def resized(self, shape: tuple[int, ...]) -> Grid:
        """A grid with the same outer edges and another number of elements."""
        if tuple(shape) == self.shape:
            return self
        step = np.divide(self.shape, shape)
        return Grid(tuple(int(n) for n in shape), self.matrix * step, self.to_world((step - 1) / 2))

    def with_spacing(self, spacing: ArrayLike) -> Grid:
        """A grid with the same outer edges and about this spacing."""
        return self.resized(tuple(np.maximum(np.rint(self.extent / spacing), 1).astype(int)))

    def matches(self, other: Grid) -> bool:
        """Whether both have the same elements, to a hundredth of a voxel."""
        if self.shape != other.shape:
            return False
        corners = np.vstack([np.zeros(self.ndim), np.diag(self.shape)])
        return bool(np.abs(other.to_index(self.to_world(corners)) - corners).max() < 0.01)
