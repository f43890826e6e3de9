"""The upper part of the Bone scan tab: choosing a scan and segmenting it."""

from collections.abc import Sequence
from typing import Any

import qt
import slicer

from MorphonSDMRegistrationLib.parameters import AUTOMATIC
from MorphonSDMRegistrationLib.review_panel import ReviewPanel
from priorseg.core.progress import Progress
from priorseg.mrml.bone_scans import posteriors_for, scans_in_scene, view_volumes
from priorseg.mrml.scene import Node


class BonePanel(ReviewPanel):
    def __init__(self, widget: Any) -> None:
        super().__init__(widget)
        self.model_buttons("skeleton", "skeleton", "segmentScan")
        self.action("segmentScan", self._segment, self._missing)
        self.action("open", self._open, hint="segmentScan")
        self.sample_action("boneSample", lambda progress: self._choose(*self.logic.addSampleScan(progress=progress)))

    def select(self, brought_in: Sequence[Node]) -> None:
        chosen = self.parameters
        scans = scans_in_scene()
        if chosen.scan in view_volumes():  # it may have been paired with another since
            scans.setdefault(chosen.scan, None)
        first_view = {posterior: scan for scan, posterior in scans.items()}
        loaded = [first_view.get(node, node) for node in brought_in if node is not chosen.posterior]
        self.offer_scan("scan", list(scans), loaded)
        partner = scans.get(chosen.scan)
        # The last patient's posterior view must not stay beside the next one's anterior.
        self.offer_with("scan", "posterior", posteriors_for(chosen.scan), partner)
        if chosen.posterior is None and partner is not None and partner in brought_in:
            chosen.posterior = partner
        if self.changed("scan"):
            chosen.views, chosen.pixelSize = AUTOMATIC, 0.0
        self.offer_model("skeleton", "skeleton", required=False)

    def _missing(self) -> str:
        return "" if self.parameters.scan else "Open a whole-body bone scan, or choose one."

    def _choose(self, scan: Node, posterior: Node = None) -> None:
        self.parameters.scan = scan
        self.parameters.posterior = posterior

    def _open(self, progress: Progress) -> None:
        if paths := qt.QFileDialog.getOpenFileNames(self.widget.parent, "Open a scan, or its two views"):
            self._choose(*self.logic.loadBoneScan(*paths, progress=progress))

    def _segment(self, progress: Progress) -> None:
        with slicer.util.RenderBlocker():  # half-drawn regions are not worth showing
            self._segment_chosen(progress)
        if self.review:  # which is read here, so that reading and showing it are two short stalls
            slicer.app.processEvents()

    def _segment_chosen(self, progress: Progress) -> None:
        chosen = self.parameters
        chosen.boneResult = self.logic.segmentBoneScan(
            chosen.scan,
            chosen.posterior,
            model=chosen.skeleton,
            regularization=chosen.boneRegularization,
            pixelSize=chosen.pixelSize or None,
            views=None if chosen.views == AUTOMATIC else chosen.views,
            progress=progress,
            maps=chosen.keepMaps,
        )
