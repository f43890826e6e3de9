"""Volume nodes to images in world space, and back."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import SimpleITK as sitk
import slicer
import vtk

from priorseg.core.conversion import to_image
from priorseg.core.errors import InputError
from priorseg.core.geometry import homogeneous
from priorseg.core.grid import Grid
from priorseg.core.progress import Progress
from priorseg.core.transforms import carried
from priorseg.core.types import Array
from priorseg.mrml.scene import Node, add_node, require
from priorseg.mrml.space import FLIP, fill_image, flipped, ijk_to_ras, ijk_to_world, resliced, voxels

_NO_BEND_VOXELS = 0.25
# For a plane that is nearest to sagittal, coronal or axial: the LPS directions of a picture's x and y.
_PICTURE_AXES = np.array([[[0, 1, 0], [0, 0, -1]], [[1, 0, 0], [0, 0, -1]], [[1, 0, 0], [0, 1, 0]]], float)


@dataclass(frozen=True, eq=False)
class Placement:
    """Where a volume lies in the world. A volume of one slice is a 2D image in the frame of its own plane."""

    grid: Grid

    @classmethod
    def of_image(cls, image: sitk.Image) -> Placement:
        """Where Slicer would load the image: a 2D one is an axial slice."""
        return cls.of_grid(Grid.of(image))

    @classmethod
    def of_grid(cls, grid: Grid) -> Placement:
        if grid.ndim == 3:
            return cls(grid)
        matrix = np.zeros((3, 3))
        matrix[2, 0], matrix[:2, 1:] = 1, grid.matrix
        return cls(Grid((1, *grid.shape), matrix, np.append(grid.origin, 0)))

    @property
    def is_flat(self) -> bool:
        return 1 in self.grid.shape

    @cached_property
    def frame(self) -> Array:
        """(4, 4), rigid: from the image's points, with z = 0 in 2D, to LPS world points."""
        if not self.is_flat:
            return np.eye(4)
        normal = np.cross(*np.delete(self.grid.axes, self.grid.shape.index(1), 1).T)
        # The axes follow the patient, not the array, so that mirrored storage changes nothing.
        right, down = _PICTURE_AXES[np.abs(normal).argmax()]
        normal = normal * np.sign(normal @ np.cross(right, down)) / np.linalg.norm(normal)
        right = right - normal * (normal @ right)
        right /= np.linalg.norm(right)
        axes = np.column_stack([right, np.cross(normal, right), normal])
        return homogeneous(axes, normal * (normal @ self.grid.origin))

    @cached_property
    def image_grid(self) -> Grid:
        if not self.is_flat:
            return self.grid
        kept, axes = np.delete(range(3), self.grid.shape.index(1)), self.frame[:3, :2].T
        return Grid(tuple(self.grid.shape[k] for k in kept), axes @ self.grid.matrix[:, kept], axes @ self.grid.origin)

    def image(self, values: Array) -> sitk.Image:
        """The 2D or 3D image of `values`, (k, j, i) or (k, j, i, bands)."""
        bands = np.moveaxis(values.reshape(*self.image_grid.shape, -1), -1, 0)
        return to_image(bands, self.image_grid)

    def values(self, image: sitk.Image, *, copy: bool = True) -> Array:
        """Undo `image`. Without `copy` it is a view, which is valid only as long as the image lives."""
        values = (sitk.GetArrayFromImage if copy else sitk.GetArrayViewFromImage)(image)
        return values.reshape(self.grid.shape + values.shape[image.GetDimension() :])


def volume_voxels(node: Node, role: str = "The input") -> Array:
    """A view of a volume node's voxels, which the caller must not change."""
    require(node, role, "vtkMRMLScalarVolumeNode")
    image = node.GetImageData()
    if image is None or image.GetPointData().GetScalars() is None or not image.GetNumberOfPoints():
        raise InputError(f"The volume '{node.GetName()}' is empty; choose one that holds an image.")
    return voxels(image)


def volume_to_world(node: Node) -> vtk.vtkAbstractTransform:
    matrix = vtk.vtkMatrix4x4()
    node.GetIJKToRASMatrix(matrix)
    return ijk_to_world(node, matrix)


def own_grid(node: Node) -> Grid | None:
    """The node's own voxels in the world, or None if a parent transform bends them.

    The DICOM module puts a series under a warping transform for as little as 0.001 mm of unevenness. That is no bend.
    """
    to_world = volume_to_world(node)
    if to_world.IsA("vtkLinearTransform"):
        return _grid(node, to_world.GetMatrix())
    grid = stored_grid(node)
    slices, rows, columns = grid.shape
    steps = np.arange(slices), np.linspace(0, rows - 1, 5), np.linspace(0, columns - 1, 5)
    indices = np.stack(np.meshgrid(*steps), -1).reshape(-1, 3)
    moved = grid.to_index(flipped(carried(indices[:, ::-1] + node.GetImageData().GetExtent()[::2], to_world)))
    return grid if np.abs(moved - indices).max() < _NO_BEND_VOXELS else None


def stored_grid(node: Node) -> Grid:
    """The node's voxels where its file puts them, whatever its parent transforms."""
    matrix = vtk.vtkMatrix4x4()
    node.GetIJKToRASMatrix(matrix)
    return _grid(node, matrix)


def _grid(node: Node, to_ras: vtk.vtkMatrix4x4) -> Grid:
    matrix = FLIP @ slicer.util.arrayFromVTKMatrix(to_ras)
    image = node.GetImageData()
    origin = matrix[:3] @ [*image.GetExtent()[::2], 1]
    return Grid(image.GetDimensions()[::-1], matrix[:3, 2::-1], origin)


def image_from(node: Node, role: str = "The input", progress: Progress | None = None) -> tuple[sitk.Image, Placement]:
    """A copy of a volume as it lies in the world. It is resampled only if it is sheared or bent there."""
    values = volume_voxels(node, role)
    grid = own_grid(node)
    if grid is None or np.abs(grid.axes.T @ grid.axes - np.eye(3)).max() > 1e-3:
        to_world = volume_to_world(node)
        grid = _covering_grid(node.GetImageData(), to_world)
        nearest, lowest = bool(node.IsA("vtkMRMLLabelMapVolumeNode")), float(np.nanmin(values))
        values = resliced(node.GetImageData(), to_world, grid, nearest=nearest, outside=lowest, progress=progress)
    if node.IsA("vtkMRMLVectorVolumeNode") and values.shape[3:] == (4,) and values.dtype == np.uint8:
        values = values[..., :3]  # a picture's opacity is no band
    placement = Placement(grid)
    return placement.image(values), placement


def add_volume(
    name: str, image: sitk.Image, placement: Placement | None = None, window: tuple[float, float] | None = None
) -> Node:
    """A new volume node. `placement` is that of the input on whose grid the image lies.

    `window` is the values shown as black and white; it also spares Slicer a histogram of every voxel.
    """
    several = image.GetNumberOfComponentsPerPixel() > 1
    node = add_node("vtkMRMLVectorVolumeNode" if several else "vtkMRMLScalarVolumeNode", name)
    node.CreateDefaultDisplayNodes()
    if window is not None:
        node.GetDisplayNode().AutoWindowLevelOff()
        node.GetDisplayNode().SetWindowLevelMinMax(*window)
    set_volume(node, image, placement)
    return node


def set_volume(node: Node, image: sitk.Image, placement: Placement | None = None) -> None:
    placement = placement or Placement.of_image(image)
    values = placement.values(image, copy=False)
    data = vtk.vtkImageData()
    # Slicer cannot display or save 64-bit integers.
    fill_image(data, values.astype(float) if values.dtype in (np.int64, np.uint64) else values)
    node.SetIJKToRASMatrix(ijk_to_ras(placement.grid))
    node.SetAndObserveImageData(data)


def _covering_grid(image: vtk.vtkImageData, to_world: vtk.vtkAbstractTransform) -> Grid:
    """A grid with square corners, like the image's own, around all of it."""
    steps = [np.linspace(first, last, 9) for first, last in np.reshape(image.GetExtent(), (3, 2))]
    flat = np.array(image.GetDimensions()) == 1
    steps = [step + np.linspace(-0.01, 0.01, 9) * thin for step, thin in zip(steps, flat, strict=True)]
    indices = np.stack(np.meshgrid(*steps), -1).reshape(-1, 3)
    points = flipped(carried(indices, to_world))
    centre = points.mean(0)
    linear = np.linalg.lstsq(indices - indices.mean(0), points - centre, rcond=None)[0].T
    # Gram-Schmidt with the longest axes first keeps a slice in its plane.
    order = np.argsort(image.GetDimensions(), kind="stable")[::-1]
    axes, lengths = np.linalg.qr(linear[:, order])
    matrix = (axes * lengths.diagonal())[:, np.argsort(order)]
    at = np.linalg.solve(matrix, (points - centre).T) * ~flat[:, None]
    shape = np.ceil(np.ptp(at, axis=1) - 1e-3).astype(int) + 1
    return Grid(tuple(map(int, shape[::-1])), matrix[:, ::-1], centre + matrix @ at.min(1))
