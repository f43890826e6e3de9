"""Deformations from and for other programs."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import SimpleITK as sitk

from priorseg.core import fields
from priorseg.core.conversion import to_image
from priorseg.core.deformation import Deformation
from priorseg.core.errors import InputError
from priorseg.core.geometry import element_indices, homogeneous, mixed, per_axis
from priorseg.core.grid import Grid
from priorseg.core.planes import is_slice, lifted, plane_frame
from priorseg.core.types import Array

_SAMPLES = 64_000  # points at which a non-linear transform is read
_MOST_VOXELS = 3.0  # between two vectors of an inverse
_CLOSE = 0.1  # voxels: a mean round trip that is not worth a file several times as large
_MOST_VECTORS = 5_000_000


def to_deformation(transform: sitk.Transform, region: Grid, fixed: Grid, moving: Grid) -> Deformation:
    """Any ITK transform over `region`, with its affine part factored out.

    Where the images on `fixed` and `moving` are of one slice, `region` and the result lie in their planes.
    """
    across = 2 if transform.IsLinear() else round(_SAMPLES ** (1 / region.ndim))
    grid = region.resized(tuple(np.minimum(region.shape, across)))
    points = grid.positions().reshape(-1, grid.ndim)
    if is_slice(fixed):
        there, back = plane_frame(fixed)[:3], plane_frame(moving)[:3, :2]
        targets = [transform.TransformPoint(p) for p in (points @ there[:, :2].T + there[:, 3]).tolist()] @ back
    else:
        targets = np.array([transform.TransformPoint(point) for point in points.tolist()])
    fit = np.linalg.lstsq(np.column_stack([points, np.ones(len(points))]), np.nan_to_num(targets), rcond=None)[0].T
    if not np.isfinite(targets).all() or abs(np.linalg.det(fit[:, :-1])) < 1e-6:
        raise InputError("The initial transform cannot be inverted; give another, or none.")
    rest = np.linalg.solve(grid.axes, np.linalg.solve(fit[:, :-1], (targets - fit[:, -1]).T) - points.T)
    return Deformation(grid, rest.reshape(-1, *grid.shape).astype(np.float32), homogeneous(fit[:, :-1], fit[:, -1]))


def sampled_transform(move: Callable[[Array], Array], over: Grid) -> sitk.Transform:
    """Any map of points (n, d) as a transform that holds on the grid `over`, and a little beyond."""
    inner = over.resized(tuple(np.minimum(over.shape, round(_SAMPLES ** (1 / over.ndim)))))
    grid = Grid(tuple(n + 2 for n in inner.shape), inner.matrix, inner.to_world(-np.ones(inner.ndim)))
    points = grid.positions()
    shifts = move(points.reshape(-1, grid.ndim)).reshape(points.shape) - points
    return sitk.DisplacementFieldTransform(to_image(np.moveaxis(shifts, -1, 0), grid))


def carried(points: Array, transform: Any) -> Array:
    """Points (n, 3) through a VTK transform."""
    from vtkmodules.util import numpy_support
    from vtkmodules.vtkCommonCore import vtkPoints

    given, moved = vtkPoints(), vtkPoints()
    given.SetData(numpy_support.numpy_to_vtk(np.ascontiguousarray(points, float), deep=True))
    moved.SetDataTypeToDouble()
    transform.TransformPoints(given, moved)
    return np.array(numpy_support.vtk_to_numpy(moved.GetData()))


def everywhere(deformation: Deformation, fixed: Grid, moving: Grid) -> Deformation:
    """The map as it is handed out: without an edge, and in 3D where an image is a volume of one slice."""
    whole = _faded(deformation)
    return lifted(whole, fixed, moving) if whole.grid.ndim < moving.ndim else whole


def forward_transform(whole: Deformation) -> sitk.Transform:
    """A map from `everywhere` as the transform with which SimpleITK's Resample warps the moving image."""
    return sitk.CompositeTransform([_affine_transform(whole.affine), _field_transform(whole.field, whole.grid)])


def from_forward_transform(transform: sitk.Transform) -> Deformation:
    """Undo `forward_transform`."""
    parts = sitk.CompositeTransform(transform)
    parts.FlattenTransform()
    affine, displacements = (parts.GetNthTransform(n).Downcast() for n in range(2))
    field = displacements.GetDisplacementField()
    grid = Grid.of(field)
    along_axes = np.moveaxis(sitk.GetArrayFromImage(field) @ np.linalg.inv(grid.axes).T, -1, 0)
    matrix = homogeneous(np.reshape(affine.GetMatrix(), (grid.ndim, -1)), affine.GetTranslation())
    return Deformation(grid, np.ascontiguousarray(along_axes, np.float32), matrix)


def inverse_transform(whole: Deformation, fixed: Grid | None = None) -> sitk.Transform:
    """The inverse of a map from `everywhere`, at twice its resolution where the voxels of `fixed` need that.

    An inverse is not linear between the field's elements, and the error counts for more in a small voxel.
    """
    grid = whole.grid
    # The field is zero at its edge, so it maps its grid onto itself.
    back = Deformation(
        grid, fields.inverted(whole.field, grid.spacing, element_indices(grid.shape)), np.eye(grid.ndim + 1)
    )
    split = 1 + (np.linalg.norm(np.linalg.solve((fixed or grid).matrix, grid.matrix), axis=0) > _MOST_VOXELS)
    if fixed and 1 < split.prod() <= _MOST_VECTORS / np.prod(grid.shape) and _round_trip(whole, back, fixed) > _CLOSE:
        finer = Grid(tuple(((np.array(grid.shape) - 1) * split + 1).tolist()), grid.matrix / split, grid.origin)
        at = element_indices(finer.shape) / per_axis(split)
        back = Deformation(finer, fields.inverted(whole.field, grid.spacing, at), back.affine)
    parts = [_field_transform(back.field, back.grid), _affine_transform(np.linalg.inv(whole.affine))]
    return sitk.CompositeTransform(parts)


def _round_trip(whole: Deformation, back: Deformation, fixed: Grid) -> float:
    """How far the two fields leave a point of `fixed` from where it began: the mean, in its voxels."""
    indices = np.random.default_rng(0).random((2000, fixed.ndim)) * (np.array(fixed.shape) - 1)
    returned = back.moved(replace(whole, affine=back.affine).moved(fixed.to_world(indices)))
    return float(np.linalg.norm(fixed.to_index(returned) - indices, axis=1).mean())


def _affine_transform(matrix: Array) -> sitk.Transform:
    return sitk.AffineTransform(matrix[:-1, :-1].ravel().tolist(), matrix[:-1, -1].tolist())


def _field_transform(field: Array, grid: Grid) -> sitk.Transform:
    return sitk.DisplacementFieldTransform(to_image(mixed(grid.axes, field).astype(float), grid))


def _faded(deformation: Deformation) -> Deformation:
    """The same map on a wider grid, over which the field falls to zero.

    ITK takes a field to be zero beyond its grid, so without this the map would tear at the edge.
    """
    grid = deformation.grid
    field = deformation.field
    if not field.any():
        return deformation
    margins = []
    for axis, spacing in enumerate(grid.spacing):
        margin = int(2 * np.abs(field[axis].take([0, -1], axis)).max() / spacing) + 3
        steps = np.arange(-margin, grid.shape[axis] + margin)
        # The first element added repeats the edge, which keeps the map as it was up to the grid's outer edge.
        share = np.minimum(np.minimum(steps + margin, steps[::-1] + margin) / (margin - 1), 1).astype(np.float32)
        field = field.take(steps.clip(0, grid.shape[axis] - 1), axis + 1)
        field *= share.reshape(-1, *[1] * (grid.ndim - 1 - axis))
        margins.append(margin)
    wide = Grid(field.shape[1:], grid.matrix, grid.to_world(-np.array(margins)))
    return Deformation(wide, fields.unfolded(field, grid.spacing), deformation.affine)
