"""Keeping what is drawn in the views with the scan that it belongs to. Both modules share the one `screen`."""

from collections.abc import Callable, Collection, Iterator

import slicer

from priorseg.mrml.cases import input_volumes, volume_of
from priorseg.mrml.results import REGISTRATION, all_results, inputs_of, job_of, parts_of
from priorseg.mrml.scene import OUTPUT, Node, linked, nodes_of

_SET_ASIDE = "PriorSeg.SetAside"  # on a display node: hidden only until its scan is shown again
_CONTOURS = ("vtkMRMLSegmentationNode", "vtkMRMLModelNode")


class Screen:
    """Remembers what a tab last put into the views, so as to do that only when it changes."""

    def __init__(self) -> None:
        self.forget()

    def forget(self) -> None:
        self.busy = False
        self._subject: object = None
        self._presented: dict[Node, Node] | None = None
        self._checked: object = None

    def brought_in(self) -> list[Node]:
        """The volumes that someone else has put into a view since, as loading one does."""
        before = self._presented
        return [] if before is None else [one for view, one in backgrounds().items() if one is not before.get(view)]

    def present(self, subject: object, scans: Collection[Node], show: Callable[[], None]) -> None:
        """Call `show`, unless the views hold this subject already. `scans` are the volumes that it lies on."""
        if subject == self._subject and not any(volume in scans for volume in self.brought_in()):
            return
        self._subject = subject
        self.change(show)

    def change(self, show: Callable[[], None]) -> None:
        """Let a tab rearrange the views."""
        self.busy = True
        try:
            with slicer.util.RenderBlocker():  # or the views are drawn again after each step
                show()
        finally:
            self.busy = False
            self._presented = backgrounds()

    def hide_strays(self) -> None:
        """Hide results while a view shows another scan than theirs, whichever module is open."""
        state = backgrounds(), all_results()
        if state == self._checked:
            return
        self._checked = state
        shown = set(state[0].values()) & set(input_volumes())
        for node, scans in _outputs():
            _set_aside(node, bool(shown - set(scans)))


screen = Screen()


def backgrounds() -> dict[Node, Node]:
    """The volume of each slice view that has one, by the view's composite node."""
    volumes = {view: view.GetNodeReference("backgroundVolume") for view in nodes_of("vtkMRMLSliceCompositeNode")}
    return {view: volume for view, volume in volumes.items() if volume is not None}


def show_only(result: Node, volumes: Collection[Node]) -> None:
    """Hide every other result, and whatever else is drawn and is not known to belong to these volumes."""
    kept = parts_of(result) if result else []
    for node, _ in _outputs():
        _set_aside(node, False)
        if node not in kept:
            node.SetDisplayVisibility(False)
        elif node.IsA("vtkMRMLSegmentationNode"):
            node.SetDisplayVisibility(True)
    hide_foreign(volumes)


def hide_foreign(volumes: Collection[Node]) -> None:
    """Hide the user's contours and landmarks, but for those of these volumes. They come back with their own."""
    if not volumes:
        return
    outputs = {node for node, _ in _outputs()}
    lone = set(input_volumes()) <= set(volumes)
    for node in set(nodes_of("vtkMRMLSegmentationNode")) - outputs:
        owner = volume_of(node)
        _set_aside(node, not (owner in volumes or (owner is None and lone)))
    for node in nodes_of("vtkMRMLMarkupsFiducialNode"):
        if owner := linked(node, "volume"):
            _set_aside(node, owner not in volumes)


def _outputs() -> Iterator[tuple[Node, list[Node]]]:
    """The segmentations and surfaces that PriorSeg made, each with the volumes that it may be drawn on."""
    scans: dict[Node, list[Node]] = {}
    for result in all_results():
        inputs = inputs_of(result)
        scans |= dict.fromkeys(parts_of(result), inputs[:1] if job_of(result) == REGISTRATION else inputs)
    for node in (node for kind in _CONTOURS for node in nodes_of(kind)):
        if node in scans or node.GetAttribute(OUTPUT):
            yield node, scans.get(node, [])


def _set_aside(node: Node, aside: bool) -> None:
    """Hide a node, or undo that. One that the user hid stays hidden."""
    display = node.GetDisplayNode()
    if display is None:
        return
    if aside and display.GetVisibility():
        display.SetAttribute(_SET_ASIDE, "1")
        display.SetVisibility(False)
    elif not aside and display.GetAttribute(_SET_ASIDE):
        display.RemoveAttribute(_SET_ASIDE)
        display.SetVisibility(True)
