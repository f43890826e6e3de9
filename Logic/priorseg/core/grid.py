"""The one geometry type: where an array's elements lie in the world."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from priorseg.core.geometry import homogeneous
from priorseg.core.types import Array, Box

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

    @cached_property
    def affine(self) -> Array:
        """The homogeneous matrix from indices to world points."""
        return homogeneous(self.matrix, self.origin)

    @property
    def extent(self) -> Array:
        """Length along each array axis, edge to edge."""
        return self.spacing * self.shape

    @property
    def voxel_volume(self) -> float:
        """In mm³, or mm² in 2D."""
        return abs(float(np.linalg.det(self.matrix)))

    @property
    def volume(self) -> float:
        return float(self.extent.prod())

    @property
    def size(self) -> float:
        """The side of a cube as large as the grid, in mm."""
        return float(self.volume ** (1 / self.ndim))

    @property
    def corners(self) -> Array:
        """The world points of the outermost elements, (2^d, d)."""
        ends = np.indices((2,) * self.ndim).reshape(self.ndim, -1).T
        return self.to_world(ends * (np.array(self.shape) - 1))

    def positions(self) -> Array:
        """The world point of every element, (*shape, d)."""
        return self.to_world(np.moveaxis(np.indices(self.shape), 0, -1))

    @cached_property
    def centre(self) -> Array:
        return self.to_world((np.array(self.shape) - 1) / 2)

    def to_world(self, indices: ArrayLike) -> Array:
        return np.asarray(indices) @ self.matrix.T + self.origin

    def to_index(self, points: ArrayLike) -> Array:
        return (np.asarray(points) - self.origin) @ np.linalg.inv(self.matrix).T

    def box_around(self, points: Array, margin: Array | float = 0.0, least: int = 0) -> Box:
        """The box that holds world `points` and `margin` mm more, at least `least` elements thick where it can be."""
        indices = self.to_index(points)
        reach = margin / self.spacing
        low = np.clip(np.floor(indices.min(0) - reach), 0, np.maximum(np.subtract(self.shape, least), 0))
        high = np.clip(np.ceil(indices.max(0) + reach) + 1, low + least, self.shape)
        return tuple(slice(int(start), int(stop)) for start, stop in zip(low, high, strict=True))

    def box_near(self, centre: Array, reach: Array) -> Box:
        """The box that holds everything within `reach` (d,) mm of `centre` along the world's axes."""
        return self.box_around(centre[None], np.abs(np.linalg.inv(self.axes)) @ reach)

    def cropped(self, box: Box) -> Grid:
        """The grid of `array[box]`."""
        kept = [range(n)[part] for n, part in zip(self.shape, box, strict=True)]
        steps, starts = [k.step for k in kept], [k.start for k in kept]
        return Grid(tuple(len(k) for k in kept), self.matrix * steps, self.to_world(starts))

    @property
    def lengthwise(self) -> int:
        """The array axis that runs most nearly from foot to head."""
        return int(np.abs(self.axes[-1]).argmax())

    def resized(self, shape: tuple[int, ...]) -> Grid:
        """A grid with the same outer edges and another number of elements."""
        if tuple(shape) == self.shape:
            return self
        step = np.divide(self.shape, shape)
        return Grid(tuple(int(n) for n in shape), self.matrix * step, self.to_world((step - 1) / 2))

    def shape_at(self, spacing: float | Array) -> tuple[int, ...]:
        """The shape of `with_spacing`, but at least two along each axis, as gradients and interpolation need."""
        return tuple(max(n, 2) for n in self.with_spacing(spacing).shape)

    def with_spacing(self, spacing: ArrayLike) -> Grid:
        """A grid with the same outer edges and about this spacing."""
        return self.resized(tuple(np.maximum(np.rint(self.extent / spacing), 1).astype(int)))

    def matches(self, other: Grid) -> bool:
        """Whether both have the same elements, to a hundredth of a voxel."""
        if self.shape != other.shape:
            return False
        corners = np.vstack([np.zeros(self.ndim), np.diag(self.shape)])
        return bool(np.abs(other.to_index(self.to_world(corners)) - corners).max() < 0.01)
