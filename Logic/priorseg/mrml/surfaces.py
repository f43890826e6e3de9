"""An organ's surface and medial model as model nodes."""

import colorsys

import numpy as np
import vtk
from vtkmodules.util import numpy_support

from priorseg.core.errors import InputError
from priorseg.core.types import Array
from priorseg.mrep.atoms import MRep
from priorseg.mrml.scene import Node, add_node, all_linked, link, linked
from priorseg.mrml.space import flipped, vtk_points
from priorseg.organ.result import OrganResult

MEDIAL_MODEL, REGION_TYPE, LOCAL_MATCH, CONFIDENCE = "Medial model", "Region type", "Local match", "Confidence"
SURFACE_VIEWS = (CONFIDENCE, LOCAL_MATCH, REGION_TYPE, MEDIAL_MODEL)
_SCALES = {
    LOCAL_MATCH: ("vtkMRMLColorTableNodeFilePlasma.txt", (0.0, 4.0)),
    CONFIDENCE: ("vtkMRMLColorTableNodeFileViridis.txt", (0.0, 1.0)),
}


def add_surface(name: str, result: OrganResult, colour: tuple[float, ...]) -> Node:
    """The boundary, with the region type (from 1), local match and confidence of each point."""
    surface = _polydata(result.surface.points)
    surface.SetPolys(_cells(result.surface.triangles))
    surface.GetPointData().SetNormals(numpy_support.numpy_to_vtk(flipped(result.surface.normals()), deep=True))
    scalars = {REGION_TYPE: result.region_types + 1, LOCAL_MATCH: result.local_match, CONFIDENCE: result.confidence}
    for title, values in scalars.items():
        array = numpy_support.numpy_to_vtk(np.asarray(values, np.float32), deep=True)
        array.SetName(title)
        surface.GetPointData().AddArray(array)
    return _add_model(f"{name} surface", surface, colour)


def add_medial_model(name: str, mrep: MRep) -> list[Node]:
    """The medial sheet, and its spokes as lines."""
    sheet = _polydata(mrep.hubs.reshape(-1, 3))
    sheet.SetPolys(_cells(mrep.sheet_faces()))
    ends = np.stack([mrep.tip_hubs(), mrep.tips()], 1).reshape(-1, 3)
    spokes = _polydata(ends)
    spokes.SetLines(_cells(np.arange(len(ends)).reshape(-1, 2)))
    nodes = [
        _add_model(f"{name} medial sheet", sheet, (0.2, 0.8, 0.3)),
        _add_model(f"{name} spokes", spokes, (1, 1, 1)),
    ]
    nodes[0].GetDisplayNode().SetEdgeVisibility(True)
    nodes[1].GetDisplayNode().SetLineWidth(2)
    return nodes


def show_on_surface(segmentation: Node, view: str) -> None:
    """Colour a result's surfaces by one of SURFACE_VIEWS, or make them translucent around the medial model."""
    if view not in SURFACE_VIEWS:
        raise InputError(f"A surface cannot show {view!r}; choose one of {', '.join(SURFACE_VIEWS)}.")
    for node in all_linked(segmentation, "medial"):
        node.GetDisplayNode().SetVisibility(view == MEDIAL_MODEL)
    for node in all_linked(segmentation, "surface"):
        display = node.GetDisplayNode()
        display.SetVisibility(True)
        display.SetOpacity(0.25 if view == MEDIAL_MODEL else 1.0)
        display.SetScalarVisibility(view != MEDIAL_MODEL)
        if view != MEDIAL_MODEL:
            colours, limits = _SCALES.get(view) or _region_type_scale(segmentation)
            display.SetActiveScalar(view, vtk.vtkAssignAttribute.POINT_DATA)
            display.SetAndObserveColorNodeID(colours)
            display.SetScalarRangeFlag(display.UseManualScalarRange)
            display.SetScalarRange(limits)


def _region_type_scale(segmentation: Node) -> tuple[str, tuple[float, float]]:
    """The ID and range of a table with a named colour for each type that the result's surfaces have."""
    arrays = [node.GetPolyData().GetPointData().GetArray(REGION_TYPE) for node in all_linked(segmentation, "surface")]
    count = max(2, *(round(array.GetRange()[1]) for array in arrays))
    table = linked(segmentation, "regionColours") or add_node("vtkMRMLColorTableNode", "Region types")
    table.SetHideFromEditors(False)  # or it would not be saved
    table.SetTypeToUser()
    table.SetNumberOfColors(count)
    table.GetLookupTable().SetTableRange(0.5, count + 0.5)
    table.GetColorName(0)  # Slicer 5.8 makes names up at the first asking, over any that were set
    for index in range(count):
        name = {0: "dark", count - 1: "bright"}.get(index, str(index + 1))
        table.SetColor(index, name, *colorsys.hsv_to_rgb(0.6 - 0.48 * index / (count - 1), 0.7, 0.95))
    link(segmentation, "regionColours", table)
    return table.GetID(), (0.5, count + 0.5)


def _add_model(name: str, polydata: vtk.vtkPolyData, colour: tuple[float, ...]) -> Node:
    node = add_node("vtkMRMLModelNode", name)
    node.SetAndObservePolyData(polydata)
    node.CreateDefaultDisplayNodes()
    node.GetDisplayNode().SetColor(colour)
    return node


def _polydata(points: Array) -> vtk.vtkPolyData:
    polydata = vtk.vtkPolyData()
    polydata.SetPoints(vtk_points(flipped(points)))
    return polydata


def _cells(corners: Array) -> vtk.vtkCellArray:
    cells = vtk.vtkCellArray()
    cells.SetData(corners.shape[1], numpy_support.numpy_to_vtkIdTypeArray(corners.ravel().astype(np.int64), deep=True))
    return cells
