"""The Register tab."""

from collections.abc import Sequence
from typing import Any

from priorseg.core.progress import Progress
from priorseg.gui import views
from priorseg.gui.result_panel import ResultPanel
from priorseg.mrml.cases import drawn_on, images
from priorseg.mrml.results import REGISTRATION
from priorseg.mrml.scene import OUTPUT, Node, linked, nodes_of
from priorseg.mrml.segments import LABEL_CLASSES


class RegisterPanel(ResultPanel):
    job, inputs, name = REGISTRATION, ("fixed", "moving"), "registration"

    def __init__(self, widget: Any) -> None:
        super().__init__(widget)
        self.action("register", self._register, self._missing)
        self.result_action("showWarped", lambda _: widget.screen.change(self.show), "register")
        self.result_action("showCertainty", lambda _: widget.screen.change(lambda: self.show("certainty")), "register")
        self.result_action("showTrust", lambda _: widget.screen.change(lambda: self.show("trust")), "register")

    def select(self, brought_in: Sequence[Node]) -> None:
        """A volume that is loaded could be either of the two, so it is not selected."""
        chosen = self.parameters
        self.offer("fixed", images())
        alike = [node for node in images() if chosen.fixed is None or _is_picture(node) == _is_picture(chosen.fixed)]
        self.offer("moving", alike)
        for volume, labels in (("fixed", "fixedMask"), ("moving", "movingMask"), ("moving", "movingLabels")):
            self.offer_with(volume, labels, drawn_on(getattr(chosen, volume), *LABEL_CLASSES))
        starts = [n for n in nodes_of("vtkMRMLTransformNode") if n in self.results or not n.GetAttribute(OUTPUT)]
        for volume in self.inputs:
            self.offer_with(volume, "initial", starts)

    def answer(self) -> str:
        return f"'{self.parameters.moving.GetName()}' was brought onto '{self.parameters.fixed.GetName()}'."

    def show(self, role: str = "warped") -> None:
        views.show_volume(self.parameters.fixed, self.result, over=linked(self.result, role))

    def _missing(self) -> str:
        fixed, moving = self.parameters.fixed, self.parameters.moving
        if fixed is None or moving is None:
            return f"Choose the {'fixed' if fixed is None else 'moving'} volume."
        return "The fixed and the moving volume are the same; choose two." if fixed is moving else ""

    def _register(self, progress: Progress) -> None:
        chosen = self.parameters
        chosen.registration = self.logic.register(
            chosen.fixed,
            chosen.moving,
            labelsNode=chosen.movingLabels,
            fixedMaskNode=chosen.fixedMask,
            movingMaskNode=chosen.movingMask,
            initialTransformNode=chosen.initial,
            progress=progress,
            regularization=chosen.pairRegularization,
            resolution=chosen.resolution or None,
            stiffness=chosen.stiffness,
        )


def _is_picture(volume: Node) -> bool:
    return 1 in volume.GetImageData().GetDimensions()
