"""Segmentations and label maps to masks in world space, and label images to segments."""

from collections.abc import Collection, Iterator, Mapping, Sequence

import numpy as np
import slicer
import vtk

from priorseg.core.errors import InputError
from priorseg.core.grid import Grid
from priorseg.core.overlay import label_colour
from priorseg.core.progress import Progress
from priorseg.core.types import Array
from priorseg.mrml.scene import Node, add_node, in_scene, require
from priorseg.mrml.space import fill_image, ijk_to_ras, ijk_to_world, node_to_world, resliced, voxels
from priorseg.mrml.terminology import Term, term_for
from priorseg.mrml.volumes import volume_to_world, volume_voxels

LABEL_CLASSES = ("vtkMRMLSegmentationNode", "vtkMRMLLabelMapVolumeNode")
LABEL_TAG = "PriorSeg.Label"
"""A segment's value in the label image that it came from. Slicer changes its own label values as it edits."""
_LABELMAP = "Binary labelmap"
_GEOMETRY = "Reference image geometry"


def segment_names(node: Node) -> list[str]:
    """The names of a segmentation's segments, or a label map's values as text."""
    require(node, "The labels", *LABEL_CLASSES)
    if node.IsA("vtkMRMLSegmentationNode"):
        return list(dict.fromkeys(segment.GetName() for segment in segments_of(node).values()))
    values = volume_voxels(node)
    return [str(int(value)) for value in np.unique(values[values != 0])]


def segments_of(node: Node) -> dict[str, "slicer.vtkSegment"]:
    """A segmentation node's segments by ID."""
    segmentation = node.GetSegmentation()
    return {key: segmentation.GetSegment(key) for key in segmentation.GetSegmentIDs()}


def segment_masks(
    node: Node, grid: Grid, keys: Collection[str], progress: Progress | None = None
) -> Iterator[tuple[str, Array]]:
    """The ID and boolean mask on `grid` of each segment in `keys`. The node is left as it is."""
    layers: dict[vtk.vtkImageData, Array] = {}
    painted = node.GetSegmentation().GetSourceRepresentationName() == _LABELMAP
    for key, segment in segments_of(node).items():
        if key not in keys:
            continue
        if not painted:
            yield key, _surface_mask(node, key, grid)
            continue
        layer = segment.GetRepresentation(_LABELMAP)
        if layer is None or layer.IsEmpty() or layer.GetPointData().GetScalars() is None:
            yield key, np.zeros(grid.shape, bool)
            continue
        if layer not in layers:
            matrix = vtk.vtkMatrix4x4()
            layer.GetImageToWorldMatrix(matrix)
            layers[layer] = resliced(layer, ijk_to_world(node, matrix), grid, nearest=True, progress=progress)
        yield key, layers[layer] == segment.GetLabelValue()


def named_masks(
    node: Node, grid: Grid, names: Collection[str], progress: Progress | None = None
) -> Iterator[tuple[str, Array]]:
    """The name and mask of each segment or label value in `names`."""
    if node.IsA("vtkMRMLSegmentationNode"):
        wanted = {key: one.GetName() for key, one in segments_of(node).items() if one.GetName() in names}
        for key, mask in segment_masks(node, grid, wanted, progress):
            yield wanted[key], mask
    else:
        values = resliced(node.GetImageData(), volume_to_world(node), grid, nearest=True, progress=progress)
        for name in names:
            yield name, values == int(name)


def mask_from(node: Node, grid: Grid, name: str | None = None, progress: Progress | None = None) -> Array:
    """The mask of the segment `name`, in any case, of several ("1,2") merged, or for None of all."""
    present = segment_names(node)
    known = {one.strip().casefold() for one in present}
    wanted = known
    if name is not None:
        whole = name.strip().casefold()
        wanted = {whole} if whole in known else {one.strip() for one in whole.removeprefix("label ").split(",")}
    if not wanted <= known:
        raise InputError(f"'{node.GetName()}' has no segment '{name}'; it has: {', '.join(present) or 'none'}.")
    mask = np.zeros(grid.shape, bool)
    for _, one in named_masks(node, grid, [one for one in present if one.strip().casefold() in wanted], progress):
        mask |= one
    if not mask.any():
        what = f"'{node.GetName()}'" if name is None else f"The segment '{name}' of '{node.GetName()}'"
        raise InputError(f"{what} is empty, or lies outside its volume; draw it, or choose the volume it belongs to.")
    return mask


def label_values(nodes: Sequence[Node]) -> dict[str, int]:
    """One value for each name in these nodes. A label map's values are kept."""
    names = dict.fromkeys(name for node in nodes for name in segment_names(node))
    values = {name: int(name) for name in names if name.isdecimal() and int(name)}
    for name in names:
        values.setdefault(name, max(values.values(), default=0) + 1)
    return values


def labels_from(node: Node, grid: Grid, values: Mapping[str, int], progress: Progress | None = None) -> Array:
    """One label per voxel of `grid`. Where segments overlap, the smaller wins, so that none vanishes in another."""
    labels = np.zeros(grid.shape, np.min_scalar_type(max(values.values(), default=0)))
    masks = named_masks(node, grid, segment_names(node), progress)
    for name, inside in sorted(((name, np.flatnonzero(mask)) for name, mask in masks), key=lambda one: -len(one[1])):
        labels.flat[inside] = values[name]
    if not labels.any():
        raise InputError(f"'{node.GetName()}' is empty, or lies outside its volume; choose the labels of that volume.")
    return labels


def label_layers(node: Node, grid: Grid, progress: Progress | None = None) -> list[tuple[Array, dict[int, str]]]:
    """All segments on `grid`, in as few label images as keep their overlaps, each with its names by value."""
    values = label_values([node])
    layers: list[tuple[Array, dict[int, str]]] = []
    for name, mask in named_masks(node, grid, values, progress):
        free = next((layer for layer in layers if not layer[0][mask].any()), None)
        if free is None:
            free = np.zeros(grid.shape, np.min_scalar_type(max(values.values()))), {}
            layers.append(free)
        free[0][mask], free[1][values[name]] = values[name], name
    return layers


def copy_looks(source: Node, target: Node) -> None:
    """Give the target's segments the colours and terminology of their namesakes in a segmentation."""
    if source.IsA("vtkMRMLSegmentationNode"):
        originals = {segment.GetName(): segment for segment in segments_of(source).values()}
        for segment in segments_of(target).values():
            original, term = originals.get(segment.GetName(), segment), vtk.reference("")
            segment.SetColor(original.GetColor())
            if original.GetTag(segment.GetTerminologyEntryTagName(), term):
                segment.SetTag(segment.GetTerminologyEntryTagName(), str(term))


def add_segmentation(name: str, grid: Grid, volume: Node = None) -> Node:
    """An empty segmentation that Segment Editor will edit on `grid`, over `volume`."""
    node = add_node("vtkMRMLSegmentationNode", name)
    _attach(node, grid, volume)
    node.GetDisplayNode().SetOpacity2DFill(0.15)
    return node


def check_output(node: Node) -> None:
    """Refuse, before the work starts, a node that `prepared_output` could not fill."""
    if node is not None:
        require(node, "The output", "vtkMRMLSegmentationNode")
        if node.GetSegmentation().GetSourceRepresentationName() != _LABELMAP:
            raise InputError(f"'{node.GetName()}' holds surfaces, not label maps; choose another output, or none.")


def prepared_output(node: Node, name: str, grid: Grid, volume: Node, replaced: Collection[str]) -> Node:
    """The caller's segmentation without the segments named `replaced`, or else a new one."""
    if not in_scene(node):
        return add_segmentation(name, grid, volume)
    for key, segment in segments_of(node).items():
        if segment.GetName() in replaced:
            node.RemoveSegment(key)
    if not segments_of(node):
        _attach(node, grid, volume)
    return node


def _attach(node: Node, grid: Grid, volume: Node) -> None:
    node.CreateDefaultDisplayNodes()
    if in_scene(volume):
        node.SetNodeReferenceID(node.GetReferenceImageGeometryReferenceRole(), volume.GetID())
    geometry = slicer.vtkOrientedImageData()
    geometry.SetDimensions(grid.shape[::-1])
    geometry.SetImageToWorldMatrix(ijk_to_ras(grid))
    text = slicer.vtkSegmentationConverter.SerializeImageGeometry(geometry)
    node.GetSegmentation().SetConversionParameter(_GEOMETRY, text)


def source_volume(node: Node) -> Node:
    """The volume that a segmentation was drawn on, or None."""
    return node.GetNodeReference(slicer.vtkMRMLSegmentationNode.GetReferenceImageGeometryReferenceRole())


def add_segments(
    node: Node, labels: Array, grid: Grid, names: Mapping[int, str], term: Term | None = None
) -> dict[int, str]:
    """Add a segment for each value in `names`, as a layer of their own, so that they may overlap others.

    `labels` lie on `grid`, in the world. Returns the new segments' IDs by value: their names, if those are free.
    """
    layer, keys = _layer(node, labels, grid, list(names)), {}
    with slicer.util.NodeModify(node):
        for value, name in names.items():
            segment = _segment(name, value, layer, term or term_for(name))
            node.GetSegmentation().AddSegment(segment, "" if name in segments_of(node) else name)
            keys[value] = node.GetSegmentation().GetSegmentIdBySegment(segment)
    return keys


def set_segment(node: Node, key: str, mask: Array, grid: Grid, term: Term) -> None:
    """Make the segment with this ID equal to `mask`; a missing one is added, named like its ID."""
    present = dict(segment_masks(node, grid, [key]))
    layer = _layer(node, mask.view(np.uint8), grid, [1])
    if not present:
        node.GetSegmentation().AddSegment(_segment(key, 1, layer, term), key)
    elif not np.array_equal(present[key], mask):
        logic = slicer.vtkSlicerSegmentationsModuleLogic
        logic.SetBinaryLabelmapToSegment(layer, node, key, logic.MODE_REPLACE)


def _layer(node: Node, labels: Array, grid: Grid, values: list[int]) -> "slicer.vtkOrientedImageData":
    layer, box = slicer.vtkOrientedImageData(), _bounding_box(labels)
    kept = np.where(np.isin(labels[box], values), labels[box], 0)
    fill_image(layer, kept.astype(np.min_scalar_type(max(values, default=0))), tuple(side.start for side in box))
    layer.SetImageToWorldMatrix(ijk_to_ras(grid))
    if node.GetParentTransformNode():
        slicer.vtkOrientedImageDataResample.TransformOrientedImage(layer, node_to_world(node).GetInverse())
    return layer


def _segment(name: str, value: int, layer: "slicer.vtkOrientedImageData", term: Term) -> "slicer.vtkSegment":
    segment = slicer.vtkSegment()
    segment.SetName(name)
    segment.SetColor(term.colour or label_colour(value))
    segment.SetTag(segment.GetTerminologyEntryTagName(), term.entry)
    segment.SetTag(LABEL_TAG, str(value))
    segment.SetLabelValue(int(value))
    segment.AddRepresentation(_LABELMAP, layer)
    return segment


def _bounding_box(labels: Array) -> tuple[slice, ...]:
    """The box around the nonzero voxels; the first voxel if there are none."""
    plan = np.asarray(labels.any(0))
    used = map(np.flatnonzero, (labels.any((1, 2)), plan.any(1), plan.any(0)))
    return tuple(slice(int(at[0]), int(at[-1]) + 1) if len(at) else slice(0, 1) for at in used)


def _surface_mask(node: Node, key: str, grid: Grid) -> Array:
    surface = vtk.vtkPolyData()
    slicer.vtkSlicerSegmentationsModuleLogic.GetSegmentClosedSurfaceRepresentation(node, key, surface, True)
    if not surface.GetNumberOfPoints():
        return np.zeros(grid.shape, bool)
    to_index = vtk.vtkTransform()
    to_index.SetMatrix(ijk_to_ras(grid))
    moved = vtk.vtkTransformPolyDataFilter()
    moved.SetInputData(surface)
    moved.SetTransform(to_index.GetInverse())
    stencil = vtk.vtkPolyDataToImageStencil()
    stencil.SetInputConnection(moved.GetOutputPort())
    stencil.SetOutputWholeExtent([end for count in grid.shape[::-1] for end in (0, count - 1)])
    image = vtk.vtkImageStencilToImage()
    image.SetInputConnection(stencil.GetOutputPort())
    image.Update()
    return voxels(image.GetOutput()) > 0
