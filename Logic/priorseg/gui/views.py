"""Putting results into Slicer's views. Without a main window these do nothing."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import qt
import slicer

from priorseg.core.grid import Grid
from priorseg.core.types import Array
from priorseg.gui.layout import (
    CHART_VIEWS,
    LAYOUTS,
    PICTURE_VIEWS,
    PICTURES_LAYOUT,
    STUDY_LAYOUT,
    TABLE_VIEW,
    WORKLIST_LAYOUT,
    register_layouts,
)
from priorseg.gui.screen import backgrounds, screen, show_only
from priorseg.mrml.bone_scans import slices_of
from priorseg.mrml.bone_views import view_nodes
from priorseg.mrml.cases import volume_of
from priorseg.mrml.results import inputs_of
from priorseg.mrml.scene import OUTPUT, Node, all_linked, in_scene, linked, nodes_of
from priorseg.mrml.segments import segments_of, source_volume, voxel_counts
from priorseg.mrml.space import flipped
from priorseg.mrml.volumes import Placement, own_grid

_PLANES = ("Sagittal", "Coronal", "Axial")  # by the axis of their normal


def is_shown(volume: Node) -> bool:
    return volume in backgrounds().values()


def show_nothing() -> None:
    """Take every result off the screen, and leave the user's own volumes."""
    show_only(None, [])
    for layers in nodes_of("vtkMRMLSliceCompositeNode"):
        for role in ("backgroundVolume", "foregroundVolume"):
            if (volume := layers.GetNodeReference(role)) and volume.GetAttribute(OUTPUT):
                layers.SetNodeReferenceID(role, None)
    _show_table(None)


def show_volume(volume: Node, result: Node = None, over: Node = None) -> None:
    """Show a volume with this result alone, centred on it, and blended half and half with `over`."""
    manager = slicer.app.layoutManager()
    if not (manager and in_scene(volume)):
        show_nothing()
        return
    layouts = slicer.vtkMRMLLayoutNode
    in_place = set(backgrounds().values()) == {volume} and manager.layout not in LAYOUTS
    show_only(result, [volume])
    _show_table(None)
    for layers in nodes_of("vtkMRMLSliceCompositeNode"):
        _set_layers(layers, volume, over)
    if in_place and result is None:  # the user's own layout and zoom stay
        return
    grid = own_grid(volume)
    flat = grid is not None and Placement(grid).is_flat
    if flat:
        _set_layout(layouts.SlicerLayoutOneUpRedSliceView)
    elif manager.layout not in (layouts.SlicerLayoutFourUpView, layouts.SlicerLayoutConventionalView):
        _set_layout(layouts.SlicerLayoutFourUpView)
    for name in ("Red",) if flat else ("Red", "Yellow", "Green"):
        if widget := manager.sliceWidget(name):
            _set_layers(widget.mrmlSliceCompositeNode(), volume, over)
            widget.mrmlSliceNode().SetOrientationToDefault()
            if grid and flat:  # turned from the axial plane, a coronal picture may land upside down
                widget.mrmlSliceNode().SetOrientation(_PLANES[np.abs(Placement(grid).frame[:3, 2]).argmax()])
                widget.mrmlSliceNode().RotateToVolumePlane(volume)
            widget.sliceLogic().FitSliceToAll()
    bounds = [0.0, -1.0] * 3
    if result is not None and result.IsA("vtkMRMLSegmentationNode") and not flat:
        result.GetRASBounds(bounds)
    if bounds[0] <= bounds[1]:
        _look_at(np.reshape(bounds, (3, 2)))


def show_pictures(
    pictures: Sequence[tuple[Node, Grid, Sequence[Node]]], table: Node = None, layout: int = PICTURES_LAYOUT
) -> None:
    """Show one or two pictures upright, beside a table.

    Each is a volume, the (1, rows, columns) grid of its frame, and the nodes to draw on that picture alone.
    """
    manager = slicer.app.layoutManager()
    if not manager:
        return
    _set_layout(layout)
    views = [manager.sliceWidget(name) for name in PICTURE_VIEWS]
    own = [widget.mrmlSliceCompositeNode() for widget in views]
    for layers in nodes_of("vtkMRMLSliceCompositeNode"):  # the other layouts' views must not keep the last patient
        if layers not in own[: len(pictures)]:
            _set_layers(layers, None if layers in own else pictures[0][0], None)
    shown_in = defaultdict(list)
    for widget, (volume, grid, drawn) in zip(views, pictures, strict=False):
        _set_layers(widget.mrmlSliceCompositeNode(), volume, None)
        view = widget.mrmlSliceNode()
        _, down, right = flipped(grid.axes.T)
        frame = np.eye(4)
        frame[:3] = np.column_stack([right, -down, np.cross(down, right), flipped(grid.centre)])
        slicer.util.updateVTKMatrixFromArray(view.GetSliceToRAS(), frame)
        width, height, _ = view.GetDimensions()
        scale = max(grid.extent[2] / width, grid.extent[1] / height)
        with slicer.util.NodeModify(view):
            view.SetXYZOrigin(0, 0, 0)
            view.SetFieldOfView(scale * width, scale * height, view.GetFieldOfView()[2])
            view.UpdateMatrices()
        for node in drawn:
            shown_in[node.GetDisplayNode()].append(view.GetID())
    for display, identities in shown_in.items():
        with slicer.util.NodeModify(display):  # at each event, Slicer goes through every segment
            display.SetViewNodeIDs(identities)
            display.SetVisibility(True)
    _show_table(table)


def shows_pictures(volumes: Sequence[Node]) -> bool:
    """Whether `show_pictures` has these volumes on the screen."""
    manager = slicer.app.layoutManager()
    return manager.layout in (PICTURES_LAYOUT, WORKLIST_LAYOUT) and all(
        manager.sliceWidget(name).mrmlSliceCompositeNode().GetBackgroundVolumeID() == volume.GetID()
        for name, volume in zip(PICTURE_VIEWS, volumes, strict=False)
    )


def show_scan(nodes: Sequence[Node]) -> None:
    show_only(None, nodes)
    show_pictures([(frame.node, frame.grid, []) for node in nodes for frame in slices_of(node)][:2])


def show_bone_result(result: Node, comparison: Node = None, layout: int = PICTURES_LAYOUT) -> None:
    """Both views with their regions and hot spots, beside the table of regions; or a comparison's in their place."""
    show_only(result, inputs_of(result))
    pictures = [
        (linked(comparison, f"{name}Difference") or view.frame.node, view.frame.grid, [view.regions, view.spots])
        for name, view in view_nodes(result).items()
    ]
    show_pictures(pictures, comparison or linked(result, "regionTable"), layout)


def _set_layout(layout: int) -> None:
    manager = slicer.app.layoutManager()
    if manager.layout != layout:
        register_layouts()
        manager.setLayout(layout)
        # The views need their sizes before anything is fitted to them.
        slicer.app.processEvents(qt.QEventLoop.ExcludeUserInputEvents)


def _show_table(table: Node) -> None:
    if view := slicer.mrmlScene.GetSingletonNode(TABLE_VIEW, "vtkMRMLTableViewNode"):
        view.SetTableNodeID(table.GetID() if table else None)


def centre_picture(number: int, point: Array, height: float) -> None:
    """Zoom the first or second picture to `height` mm around a point in RAS."""
    if view := slicer.mrmlScene.GetSingletonNode(PICTURE_VIEWS[number], "vtkMRMLSliceNode"):
        width, before, depth = view.GetFieldOfView()
        with slicer.util.NodeModify(view):
            view.SetFieldOfView(width * height / before, height, depth)
            view.JumpSliceByCentering(*point)


def centre_segment(segmentation: Node, name: str) -> None:
    """Move the slice views to the middle of a segment."""
    key = segmentation.GetSegmentation().GetSegmentIdBySegmentName(name)
    if voxel_counts(segmentation).get(name):
        slicer.vtkMRMLSliceNode.JumpAllSlices(slicer.mrmlScene, *segmentation.GetSegmentCenterRAS(key))


def show_study(table: Node) -> None:
    """Show a study's first two charts over its summary table."""
    if slicer.app.layoutManager():
        screen.present(table, [], lambda: _set_layout(STUDY_LAYOUT))
        _show_table(table)
        for tag, chart in zip(CHART_VIEWS, all_linked(table, "charts"), strict=False):
            slicer.mrmlScene.GetSingletonNode(tag, "vtkMRMLPlotViewNode").SetPlotChartNodeID(chart.GetID())


def show_in_3d(segmentation: Node) -> None:
    """Give a segmentation surfaces, unless making them would hold up the window."""
    layers = [segment.GetRepresentation("Binary labelmap") for segment in segments_of(segmentation).values()]
    if all(min(layer.GetDimensions()) > 1 for layer in layers) and sum(x.GetNumberOfPoints() for x in layers) < 4e6:
        segmentation.CreateClosedSurfaceRepresentation()


def edit_segments(segmentation: Node, segment: str = "", *, keep_views: bool = False, overlap: bool = False) -> None:
    """Open Segment Editor on a result. Unless told to keep the views, it puts its volume into all of them.

    Without `overlap`, what is painted into one segment is cut out of the others.
    """
    layers = nodes_of("vtkMRMLSliceCompositeNode") if keep_views else []
    shown = [one.GetBackgroundVolumeID() for one in layers]
    slicer.util.selectModule("SegmentEditor")
    editor = slicer.util.getModuleWidget("SegmentEditor").editor
    editor.setSegmentationNode(segmentation)
    editor.setSourceVolumeNode(source_volume(segmentation))
    settings = editor.mrmlSegmentEditorNode()
    settings.SetOverwriteMode(settings.OverwriteNone if overlap else settings.OverwriteAllSegments)
    if segment:
        editor.setCurrentSegmentID(segment)
    for one, volume in zip(layers, shown, strict=True):
        one.SetBackgroundVolumeID(volume)


def _set_layers(layers: Node, background: Node, foreground: Node) -> None:
    layers.SetBackgroundVolumeID(background and background.GetID())
    layers.SetForegroundVolumeID(foreground and foreground.GetID())
    if (labels := layers.GetNodeReference("labelVolume")) and volume_of(labels) is not background:
        layers.SetLabelVolumeID(None)
    layers.SetForegroundOpacity(0.5)


def _look_at(bounds: Array) -> None:
    centre = np.mean(bounds, 1)
    size = float(np.ptp(bounds, axis=1).max())
    for name in ("Red", "Yellow", "Green"):
        if view := slicer.mrmlScene.GetSingletonNode(name, "vtkMRMLSliceNode"):
            width, height, depth = view.GetFieldOfView()
            zoom = min(2.5 * size / min(width, height), 1)
            view.SetFieldOfView(zoom * width, zoom * height, depth)
            view.JumpSliceByCentering(*centre)
            if logic := slicer.app.applicationLogic().GetSliceLogic(view):
                logic.SnapSliceOffsetToIJK()  # or one slice's contours may lie on a blend of two
    if widget := slicer.app.layoutManager().threeDWidget(0):
        widget.mrmlViewNode().SetBoxVisible(False)
        widget.mrmlViewNode().SetAxisLabelsVisible(False)
        camera = widget.threeDView().cameraNode()
        camera.SetFocalPoint(*centre)
        camera.SetPosition(*(centre + size * np.array([-1.6, 2.2, 0.6])))
        camera.SetViewUp(0, 0, 1)
        camera.ResetClippingRange()
