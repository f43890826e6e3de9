"""Between Slicer's frames (RAS, i j k, parent transforms) and the package's (LPS world, array order)."""

import numpy as np
import slicer
import vtk
from vtkmodules.util import numpy_support

from priorseg.core.geometry import homogeneous
from priorseg.core.grid import Grid
from priorseg.core.progress import Progress, part
from priorseg.core.types import Array
from priorseg.mrml.scene import Node

FLIP = np.diag([-1.0, -1.0, 1.0, 1.0])
"""RAS to LPS, and back."""

_SLAB_VOXELS = 2**20


def flipped(points: Array) -> Array:
    """Points or vectors (..., 3) from RAS to LPS, or back."""
    return points * FLIP.diagonal()[:3]


def ijk_to_ras(grid: Grid) -> vtk.vtkMatrix4x4:
    return slicer.util.vtkMatrixFromArray(FLIP @ homogeneous(grid.matrix[:, ::-1], grid.origin))


def node_to_world(node: Node) -> vtk.vtkGeneralTransform:
    """A copy of all the node's parent transforms, in RAS."""
    live, copy = vtk.vtkGeneralTransform(), vtk.vtkGeneralTransform()
    slicer.vtkMRMLTransformNode.GetTransformBetweenNodes(node.GetParentTransformNode(), None, live)
    slicer.vtkMRMLTransformNode.DeepCopyTransform(copy, live)
    return copy


def ijk_to_world(node: Node, ijk_to_node: vtk.vtkMatrix4x4) -> vtk.vtkAbstractTransform:
    """From voxels to RAS world points; a vtkTransform if it is linear, which VTK resamples much faster."""
    chain = node_to_world(node)
    linear = vtk.vtkTransform()
    if slicer.vtkMRMLTransformNode.IsGeneralTransformLinear(chain, linear):
        chain = linear
    chain.PreMultiply()
    chain.Concatenate(ijk_to_node)
    return chain


def fill_image(image: vtk.vtkImageData, values: Array, start: tuple[int, ...] = (0, 0, 0)) -> None:
    """Copy `values`, (k, j, i) or (k, j, i, bands), into `image`, beginning at the index `start` (k, j, i)."""
    ends = [(first, first + count - 1) for first, count in zip(start, values.shape[:3], strict=True)]
    image.SetExtent([int(end) for end in np.ravel(ends[::-1])])
    scalars = numpy_support.numpy_to_vtk(values.reshape(np.prod(values.shape[:3]), -1), deep=True)
    image.GetPointData().SetScalars(scalars)


def voxels(image: vtk.vtkImageData) -> Array:
    """A view of the voxels, (k, j, i) or (k, j, i, bands)."""
    values = numpy_support.vtk_to_numpy(image.GetPointData().GetScalars())
    return values.reshape(image.GetDimensions()[::-1] + values.shape[1:])


def resliced(
    image: vtk.vtkImageData,
    to_world: vtk.vtkAbstractTransform,
    grid: Grid,
    *,
    nearest: bool,
    outside: float = 0.0,
    progress: Progress | None = None,
) -> Array:
    """The voxels of `image`, whose indices `to_world` takes to RAS, on `grid`."""
    source = vtk.vtkImageData()
    source.SetExtent(image.GetExtent())
    source.GetPointData().SetScalars(image.GetPointData().GetScalars())
    chain = vtk.vtkTransform() if to_world.IsA("vtkLinearTransform") else vtk.vtkGeneralTransform()
    chain.Concatenate(to_world.GetInverse())
    chain.Concatenate(ijk_to_ras(grid))
    reslice = vtk.vtkImageReslice()
    reslice.SetInputData(source)
    reslice.SetResliceTransform(chain)
    reslice.SetInterpolationMode(vtk.VTK_RESLICE_NEAREST if nearest else vtk.VTK_RESLICE_LINEAR)
    reslice.SetBackgroundLevel(outside)
    reslice.SetOutputOrigin(0, 0, 0)
    reslice.SetOutputSpacing(1, 1, 1)
    like = voxels(source)
    result = np.empty(grid.shape + like.shape[3:], like.dtype)
    slices, rows, columns = grid.shape
    step = max(_SLAB_VOXELS // (rows * columns), 1)
    # VTK keeps the GIL, so a thread would not free the window; short slabs do.
    for first in range(0, slices, step):
        if first:
            part(progress)(first / slices, "Resampling")
        reslice.SetOutputExtent(0, columns - 1, 0, rows - 1, first, min(first + step, slices) - 1)
        reslice.Update()
        result[first : first + step] = voxels(reslice.GetOutput())
    return result
