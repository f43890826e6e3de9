"""SimpleITK transforms to transform nodes, and back."""

from collections.abc import Iterator

import numpy as np
import SimpleITK as sitk
import slicer
import vtk

from priorseg.core.geometry import homogeneous, transformed
from priorseg.core.grid import Grid
from priorseg.core.transforms import carried, sampled_transform
from priorseg.core.types import Array
from priorseg.mrml.scene import Node, add_node, in_scene, require
from priorseg.mrml.space import FLIP, fill_image, ijk_to_ras
from priorseg.mrml.volumes import Placement

type _Step = "Array | vtk.vtkAbstractTransform"  # a homogeneous matrix, or any transform


def add_transform(
    name: str,
    fixed_to_moving: sitk.Transform,
    fixed: Placement,
    moving: Placement,
    moving_to_world: vtk.vtkAbstractTransform | None = None,
    output: Node = None,
) -> Node:
    """A node that, as the parent of the moving volume or of anything drawn on it, carries it onto the fixed one.

    `moving_to_world` is the parent that the moving volume had when it was registered. The new node takes its place,
    so it includes it.
    """
    steps = [np.linalg.inv(fixed.frame) @ FLIP, *_steps(fixed_to_moving), FLIP @ moving.frame]
    if moving_to_world is not None:
        linear = vtk.vtkTransform()
        if slicer.vtkMRMLTransformNode.IsGeneralTransformLinear(moving_to_world, linear):
            steps.append(np.linalg.inv(slicer.util.arrayFromVTKMatrix(linear.GetMatrix())))
        else:
            steps.append(moving_to_world.GetInverse())
    return _resampling_by(steps, output if in_scene(output) else add_node("vtkMRMLTransformNode", name))


def add_picture_transform(name: str, picture_to_image: sitk.Transform, picture: Grid, in_world: Grid) -> Node:
    """A node that carries a 2D image, where Slicer would load it, onto a picture that lies elsewhere.

    `picture` is the picture's own 2D grid, from whose points the transform starts. `in_world` has the same pixels.
    """
    to_own = Placement.of_grid(picture).grid.affine @ np.linalg.inv(in_world.affine)
    return _resampling_by([to_own @ FLIP, *_steps(picture_to_image), FLIP], add_node("vtkMRMLTransformNode", name))


def _resampling_by(steps: list[_Step], node: Node) -> Node:
    """`node`, set to take its parent's points through these steps."""
    parts = list(_merged(steps))
    chain = parts[0]
    if len(parts) > 1:
        chain = vtk.vtkGeneralTransform()
        chain.PostMultiply()
        for one in parts:
            chain.Concatenate(one)
    node.SetAndObserveTransformFromParent(chain)
    return node


def initial_transform(
    node: Node, fixed: Placement, moving: Placement, moving_to_world: vtk.vtkAbstractTransform
) -> sitk.Transform:
    """Undo `add_transform`."""
    require(node, "The initial transform", "vtkMRMLTransformNode")
    from_world = vtk.vtkGeneralTransform()
    node.GetTransformFromWorld(from_world)
    ndim = fixed.image_grid.ndim

    def move(points: Array) -> Array:
        in_ras = transformed(FLIP @ fixed.frame, np.pad(points, [(0, 0), (0, 3 - ndim)]))
        on_moving = carried(carried(in_ras, from_world), moving_to_world)
        return transformed(np.linalg.inv(moving.frame) @ FLIP, on_moving)[:, :ndim]

    return sampled_transform(move, fixed.image_grid)


def _steps(transform: sitk.Transform) -> Iterator[_Step]:
    """The parts of a transform of 2D or 3D points, in the order in which they act, as maps of 3D points."""
    transform = transform.Downcast()
    if isinstance(transform, sitk.CompositeTransform):
        for n in reversed(range(transform.GetNumberOfTransforms())):
            yield from _steps(transform.GetNthTransform(n))
    elif transform.IsLinear():
        ndim = transform.GetDimension()
        origin, *ends = np.array([transform.TransformPoint(x) for x in np.eye(ndim + 1, ndim, -1).tolist()])
        matrix = np.eye(4)
        matrix[:ndim, :ndim] = (ends - origin).T
        matrix[:ndim, 3] = origin
        yield matrix
    else:
        yield from (FLIP, _grid_transform(transform.GetDisplacementField()), FLIP)


def _grid_transform(field: sitk.Image) -> vtk.vtkAbstractTransform:
    """A displacement field in LPS as one in RAS."""
    placement = Placement.of_image(field)
    given = placement.values(field)
    shifts = np.zeros((*placement.grid.shape, 3))
    shifts[..., : given.shape[-1]] = given * FLIP.diagonal()[: given.shape[-1]]
    image = vtk.vtkImageData()
    fill_image(image, shifts)
    matrix = slicer.util.arrayFromVTKMatrix(ijk_to_ras(placement.grid))
    spacing = placement.grid.spacing[::-1]
    image.SetOrigin(matrix[:3, 3])
    image.SetSpacing(spacing)
    transform = slicer.vtkOrientedGridTransform()
    transform.SetDisplacementGridData(image)
    transform.SetGridDirectionMatrix(slicer.util.vtkMatrixFromArray(homogeneous(matrix[:3, :3] / spacing, np.zeros(3))))
    transform.SetInterpolationModeToLinear()
    return transform


def _merged(steps: list[_Step]) -> Iterator[vtk.vtkAbstractTransform]:
    """The same steps with each run of matrices as one VTK transform."""
    pending = np.eye(4)
    for step in steps:
        if isinstance(step, np.ndarray):
            pending = step @ pending
            continue
        if not np.allclose(pending, np.eye(4)):
            yield _linear(pending)
        yield step
        pending = np.eye(4)
    yield _linear(pending)


def _linear(matrix: Array) -> vtk.vtkTransform:
    transform = vtk.vtkTransform()
    transform.SetMatrix(matrix.ravel())
    return transform
