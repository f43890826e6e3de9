"""Transforms that only Slicer writes: thin-plate splines, and warps that are stored as their own inverse."""

import re
from collections.abc import Callable, Iterator
from functools import reduce
from typing import NamedTuple

import numpy as np
import SimpleITK as sitk
from vtkmodules.util.numpy_support import numpy_to_vtk
from vtkmodules.vtkCommonCore import vtkPoints
from vtkmodules.vtkCommonDataModel import vtkImageData
from vtkmodules.vtkCommonTransforms import vtkThinPlateSplineTransform
from vtkmodules.vtkFiltersHybrid import vtkGridTransform

from priorseg.core.errors import InputError
from priorseg.core.grid import Grid
from priorseg.core.transforms import carried
from priorseg.core.types import Array, FilePath
from priorseg.io.files import check_size, read_start, read_text

Move = Callable[[Array], Array]
_ACROSS = 64  # samples of a B-spline that is to be inverted
_HDF5 = b"\x89HDF"
_KINDS = {
    "AffineTransform": sitk.AffineTransform,
    "BSplineTransform": sitk.BSplineTransform,
    "DisplacementFieldTransform": sitk.DisplacementFieldTransform,
}
_MOST_LANDMARKS = 2000


class _Part(NamedTuple):
    kind: str
    parameters: Array
    fixed_parameters: Array


def read_slicers_transform(path: FilePath) -> Move:
    """What the .h5 or .tfm file does to LPS points (n, 3)."""
    parts = _parts_in_hdf5(path) if read_start(path, 4) == _HDF5 else _parts_in_text(path)
    first, *others = [_move(part, path) for part in parts if not part.kind.startswith("Composite")][::-1]
    return lambda points: reduce(lambda moved, move: move(moved), others, first(points))


def _parts_in_text(path: FilePath) -> Iterator[_Part]:
    for block in re.split(r"(?m)^Transform: *", read_text(path))[1:]:
        lines = dict(re.findall(r"(?m)^(\w+):(.*)", block))
        numbers = (np.array(lines.get(name, "").split(), float) for name in ("Parameters", "FixedParameters"))
        yield _Part(block.split()[0], *numbers)


def _parts_in_hdf5(path: FilePath) -> Iterator[_Part]:
    try:
        import h5py
    except ModuleNotFoundError as error:
        raise InputError(
            f"{path} holds a transform of Slicer's own, which needs h5py; save it as .tfm, or in Slicer's console run "
            "slicer.util.pip_install('h5py') once."
        ) from error
    with h5py.File(path, "r") as file:
        for number in sorted(file["TransformGroup"], key=int):
            group = file["TransformGroup"][number]
            entries = [group.get(f"Transform{name}", np.empty(0)) for name in ("Parameters", "FixedParameters")]
            check_size(sum(entry.size for entry in entries), path)
            yield _Part(group["TransformType"].asstr()[0], *(np.array(entry, float) for entry in entries))


def _move(part: _Part, path: FilePath) -> Move:
    kind = part.kind.partition("_")[0]
    forward = kind.removeprefix("Inverse")
    if forward == "ThinPlateSplineKernelTransform":
        check_size(part.parameters.size, path, 3 * _MOST_LANDMARKS)
        return _thin_plate(part, inverse=kind != forward)
    if forward not in _KINDS:
        raise InputError(f"{path} holds a {kind}; convert it to a grid transform in Slicer's Transforms module.")
    if forward != "AffineTransform" and 3 * part.fixed_parameters[:3].prod() != part.parameters.size:
        raise ValueError("ITK would make room for any grid that is stated")
    transform = _KINDS[forward](3)
    transform.SetFixedParameters(part.fixed_parameters.tolist())
    transform.SetParameters(part.parameters.tolist())
    if kind != forward:
        return _inverse(transform)
    return lambda points: np.array([transform.TransformPoint(point) for point in points.tolist()])


def _thin_plate(part: _Part, *, inverse: bool) -> Move:
    source, target = vtkPoints(), vtkPoints()
    # Slicer stores the source's landmarks as the parameters, and the target's as the fixed ones.
    for points, values in zip((source, target), np.stack([part.parameters, part.fixed_parameters]), strict=True):
        points.SetData(numpy_to_vtk(values.reshape(-1, 3), deep=True))
    spline = vtkThinPlateSplineTransform()
    spline.SetBasisToR()
    spline.SetSourceLandmarks(source)
    spline.SetTargetLandmarks(target)
    if inverse:
        spline.Inverse()
    return lambda points: carried(points, spline)


def _inverse(transform: sitk.Transform) -> Move:
    """As Slicer finds it, point by point. VTK's grids cannot be turned, so this is done in the field's indices."""
    size, origin, spacing, direction = np.split(np.array(transform.GetFixedParameters()), [3, 6, 9])
    steps = np.full(3, _ACROSS) if isinstance(transform, sitk.BSplineTransform) else size.astype(int)
    spacing = spacing * np.maximum(size - 1, 1) / np.maximum(steps - 1, 1)
    geometry = (values.tolist() for values in (steps, origin, spacing, direction))
    field = sitk.TransformToDisplacementField(transform, sitk.sitkVectorFloat64, *geometry)
    grid = Grid.of(field)
    shifts = sitk.GetArrayFromImage(field).reshape(-1, 3) @ np.linalg.inv(grid.matrix).T
    image = vtkImageData()
    image.SetDimensions(field.GetSize())
    image.GetPointData().SetScalars(numpy_to_vtk(shifts[:, ::-1].copy(), deep=True))
    warp = vtkGridTransform()
    warp.SetDisplacementGridData(image)
    warp.Inverse()
    return lambda points: grid.to_world(carried(grid.to_index(points)[:, ::-1], warp)[:, ::-1])
