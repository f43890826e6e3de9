"""The middle of the Bone scan tab: reading a scan's lesions by mouse or by key, and comparing two scans."""

from collections.abc import Callable
from functools import partial
from typing import Any

import qt
import slicer

from MorphonSDMRegistrationLib.row_list import RowList
from MorphonSDMRegistrationLib.viewer import Marks, frame_body, frame_lesion
from priorseg.core.errors import InputError
from priorseg.core.progress import Progress
from priorseg.findings.decisions import last_undoable
from priorseg.findings.index import WEIGHT_TABLES
from priorseg.findings.spots import HotSpot
from priorseg.findings.tables import lesion_table, listed_lesions
from priorseg.gui import views
from priorseg.gui.layout import PICTURE_VIEWS, PICTURES_LAYOUT
from priorseg.gui.panel import write
from priorseg.gui.parts import ask_save_path
from priorseg.gui.picking import PointPicker
from priorseg.gui.result_panel import ResultPanel
from priorseg.gui.runner import Message
from priorseg.mrml.bone_display import set_greys, show_regions
from priorseg.mrml.bone_review import BoneReview
from priorseg.mrml.bone_views import LESIONS
from priorseg.mrml.results import (
    ANSWER,
    BONE_SCAN,
    FOLLOW_UP,
    all_results,
    inputs_of,
    parts_of,
    results_for,
    verdict,
)
from priorseg.mrml.scene import Node
from priorseg.report.bone_scan import number, probability_text

_COLUMNS = ("No.", "Region", "Prob.", "BSI %", "Decision")
_EDIT_DELAY_MS = 300
_WINDOW_STEP = 1.25
_Job = Callable[[BoneReview], str | None]


class ReviewPanel(ResultPanel):
    """`lesion` is the number of the chosen lesion. `deaf` makes the keys do nothing."""

    job, inputs, name = BONE_SCAN, ("scan", "posterior"), "boneResult"

    def __init__(self, widget: Any) -> None:
        super().__init__(widget)
        self._opened: object = None  # what `_review` was read from
        self._review: BoneReview | None = None
        self._problem = ""
        self._greys: object = None
        self.lesion: int | None = None
        self.deaf = self._zoomed = False
        self._marks = Marks()
        self._picker = PointPicker(self._add)
        self._edits = self.timer(self._follow_edits)
        ui = self.ui
        self._list: RowList[int] = RowList(ui.spotTable, _COLUMNS, "Region", self.choose_lesion)
        ui.spotTable.cellDoubleClicked.connect(lambda *_: ui.zoomButton.setChecked(True))
        ui.weightsBox.addItems(list(WEIGHT_TABLES))
        ui.weightsBox.textActivated.connect(lambda name: self._change(lambda review: review.set_weights(name)))
        self.review_action("accept", lambda review: self._decide(review.accept))
        self.review_action("reject", lambda review: self._decide(review.reject))
        self.review_action("confirm", self._confirm)
        self.review_action("normal", lambda review: self.conclude(review.confirm_normal))
        self.review_action("undo", self.undo, lambda: "" if self.can_undo() else "There is no decision to undo.")
        self.review_action("renumber", self._renumber)
        self.review_action("editRegions", lambda review: self._edit(review, "regions"))
        self.review_action("editSpots", lambda review: self._edit(review, "spots", LESIONS))
        self.review_action("report", self._save_report)
        self.review_action("captures", self._save_captures)
        ui.addSpotButton.toggled.connect(self._pick)
        ui.zoomButton.toggled.connect(lambda _: self.choose_lesion(self.lesion))
        self.result_action("compare", self._compare, missing=lambda: self._problem or self._missing_earlier())
        buttons = {"A": "accept", "R": "reject", "Space": "confirm", "N": "normal", "U": "undo", "Z": "zoom"}
        for key, button in buttons.items():
            self.key(key, getattr(ui, f"{button}Button"))
        self.key("G", ui.showRegionsCheck)
        self.key("I", ui.invertedCheck)
        for key, step in (("Down", 1), ("Up", -1)):
            self.key(key, ui.spotTable, partial(self._step, step))
        for key, factor in (("+", 1 / _WINDOW_STEP), ("=", 1 / _WINDOW_STEP), ("-", _WINDOW_STEP)):
            self.key(key, ui.windowSlider, partial(self._widen, factor))

    @property
    def scans(self) -> list[Node]:
        return [node for node in self.chosen_inputs if node is not None]

    @property
    def review(self) -> BoneReview | None:
        """That of `result`; None if there is none, or if parts of it were deleted."""
        result = self.result
        parts = parts_of(result) if result else []
        if (parts, self.occupant()) != self._opened:
            self._open_review(parts)
        return self._review

    @property
    def comparison(self) -> Node:
        """That of the two results as they now stand, or None."""
        review, earlier = self.review, self.parameters.earlier
        return next(reversed(results_for(FOLLOW_UP, review.result, earlier)), None) if review and earlier else None

    def occupant(self) -> object:
        """What tells two scans apart that take turns in the same nodes."""
        return None

    def layout(self) -> int:
        return PICTURES_LAYOUT

    def notes(self) -> dict[int, str]:
        """By lesion, a word to add to its region."""
        return {}

    def timer(self, job: Callable[[], object]) -> Any:
        timer = qt.QTimer(self.widget.form)
        timer.setSingleShot(True)
        timer.timeout.connect(job)
        return timer

    def key(self, key: str, control: Any, job: Callable[[], None] | None = None) -> None:
        """Let a key click a control, or do this `job`, while the control is there to be used."""

        def press() -> None:
            if not self.deaf:
                with slicer.util.RenderBlocker():
                    (job or control.click)()
                    self.widget.refresh()  # the next key must meet what this one led to

        shortcut = qt.QShortcut(qt.QKeySequence(key), control)
        shortcut.autoRepeat = False
        shortcut.activated.connect(press)

    def review_action(self, name: str, job: _Job, missing: Callable[[], str] = str) -> None:
        self.result_action(name, lambda _: self._with_review(job), "review", lambda: self._problem or missing())

    def selection(self) -> object:
        return super().selection(), self.occupant()

    def settle(self) -> None:
        super().settle()
        others = [node for node in all_results(BONE_SCAN) if not set(inputs_of(node)) & set(self.scans)]
        self.offer_with("scan", "earlier", [node for node in others if inputs_of(node)])

    def refresh(self) -> None:
        review, chosen, ui = self.review, self.parameters, self.ui
        self._fill()
        ui.addSpotButton.enabled = ui.zoomButton.enabled = ui.weightsBox.enabled = review is not None
        index = review.findings.index if review and review.findings.usable else None
        ui.indexLabel.text = f"BSI {index.total:.2f}% ± {index.uncertainty:.2f}" if index else ""
        if review:
            ui.weightsBox.setCurrentText(review.findings.weights)
            ui.capturesButton.visible = bool(review.dicom_source)
            review.show_rejected(chosen.showRejected)
            show_regions(review, chosen.showRegions)
            if self._greys != (greys := (review, chosen.inverted, chosen.window)):  # Slicer's own tools work too
                self._greys = greys
                set_greys(review, chosen.inverted, chosen.window / 100)
        super().refresh()
        self.show_message("review", self._problem)
        comparison = self.comparison
        doubts, remarks = verdict(comparison) if comparison else ("", "")
        write(ui.compareDoubts, Message(doubts, is_problem=True))
        if comparison:
            said = (comparison.GetAttribute(ANSWER), remarks, "Red has grown hotter, and blue colder.")
            self.show_message("compare", " ".join(filter(None, said)))

    def answer(self) -> str:
        return self.review.findings.summary() if self.review else ""

    def subject(self) -> object:
        return super().subject(), self.comparison, self.occupant()

    def present(self) -> None:
        with slicer.util.RenderBlocker():  # or the views are drawn at each step
            super().present()
            self._mark()

    def show(self) -> None:
        if review := self.review:
            views.show_bone_result(review.result, self.comparison, self.layout())
            self._frame(review)
        elif self.parameters.scan is None:
            views.show_nothing()
        else:
            try:
                views.show_scan(self.scans)
            except InputError:  # Apply says what is wrong with it
                views.show_volume(self.parameters.scan)

    def leave(self) -> None:
        self.ui.addSpotButton.setChecked(False)

    def forget(self) -> None:
        super().forget()
        self._open_review([])

    def conclude(self, decide: Callable[[], None]) -> str | None:
        """Make a decision on the whole scan."""
        decide()
        return None

    def can_undo(self) -> bool:
        return bool(self.review and last_undoable(self.review.findings))

    def undo(self, review: BoneReview) -> str:
        review.undo()
        return self.undone()

    def undone(self) -> str:
        """Choose the lesion whose decision was just undone, and say what that was."""
        assert self.review
        last = self.review.findings.decisions[-1]
        self.lesion = last.lesion or self.lesion
        return f"{str(last).capitalize()}."

    def choose_lesion(self, lesion: int | None) -> None:
        self.lesion = lesion
        if review := self.review:
            self._bring_back(review)
            if self.ui.zoomButton.checked or lesion is None or self._zoomed:
                self._frame(review)
            self.widget.refreshSoon()

    def _open_review(self, parts: list[Node]) -> None:
        self._edits.stop()
        self.removeObservers()
        if self._review:
            slicer.util.showStatusMessage("")  # it may hold the last scan's index
        self._opened, self._review, self._problem = (parts, self.occupant()), None, ""
        self._greys, self.lesion, self._zoomed = None, None, False
        self.ui.zoomButton.blockSignals(True)
        self.ui.zoomButton.checked = False  # a scan is first seen whole
        self.ui.zoomButton.blockSignals(False)
        self._list.show({}, None)
        try:
            self._review = self.logic.review(parts[0]) if parts else None
        except InputError as error:
            self._problem = str(error)
        if self._review:
            self.lesion = self._undecided()
            nodes = {node for view in self._review.views.values() for node in (view.regions, view.spots)}
            for segments in (node.GetSegmentation() for node in nodes):
                self.addObserver(segments, segments.SourceRepresentationModified, self._on_edit)
                self.addObserver(segments, segments.SegmentRemoved, self._on_edit)
        else:
            self._mark()

    def _lesions(self) -> dict[int, list[HotSpot]]:
        return listed_lesions(self._review.findings, self.parameters.showRejected) if self._review else {}

    def _undecided(self, after: int = 0) -> int | None:
        """The next suspected lesion on which nobody has decided."""
        waiting = [n for n, spots in self._lesions().items() if spots[0].accepted and not spots[0].reviewed]
        return min(waiting, key=lambda lesion: (lesion <= after, lesion), default=None)

    def _fill(self) -> None:
        rows, notes = {}, self.notes()
        for one in lesion_table(self._review.findings, self._lesions()).records() if self._review else ():
            lesion = one["lesion"]
            region = f"{one['region']} ({notes[lesion]})" if lesion in notes else one["region"]
            share = number(one["bone_scan_index"] or None, 2)
            rows[lesion] = str(lesion), region, probability_text(one), share, one["decision"]
        self._list.show(rows, self.lesion)

    def _mark(self) -> None:
        self._marks.show(self._review, self._lesions(), self.lesion, bool(self._review and self.parameters.inverted))

    def _frame(self, review: BoneReview) -> None:
        spots = self._lesions().get(self.lesion or 0) if self.ui.zoomButton.checked else None
        self._zoomed = bool(spots)
        frame_lesion(review, spots) if spots else frame_body(review)

    def _bring_back(self, review: BoneReview) -> None:
        if not views.shows_pictures([view.frame.node for view in review.views.values()]):
            self.widget.screen.change(lambda: views.show_bone_result(review.result, None, self.layout()))
            self._frame(review)

    def _chosen(self) -> list[HotSpot]:
        if self.lesion not in self._lesions():
            raise InputError("Click a lesion in the list first.")
        return self._lesions()[self.lesion or 0]

    def _decide(self, decide: Callable[[int], None]) -> None:
        lesion = self._chosen()[0].lesion
        decide(lesion)
        self.lesion = self._undecided(lesion)
        if self._zoomed and self._review:
            self._frame(self._review)

    def _confirm(self, review: BoneReview) -> str:
        """In a study the next scan comes up at once, so a reader would not see that the index has risen."""
        said = []

        def confirm() -> None:
            before = round(review.findings.index.total, 2)
            review.confirm()
            if (after := round(review.findings.index.total, 2)) > before:
                said.append(
                    f"{review.scan_name} rose from {before:.2f}% to {after:.2f}%: its lesions now count in full."
                )

        last = self.conclude(confirm)
        return " ".join(filter(None, [*said, last]))

    def _step(self, step: int) -> None:
        self.choose_lesion(self._list.beside(self.lesion, step) or self.lesion)

    def _widen(self, factor: float) -> None:
        self.ui.windowSlider.value = round(factor * self.ui.windowSlider.value)

    def _with_review(self, job: _Job) -> str | None:
        review = self.review
        if review:
            review.reader = self.ui.readerEdit.text.strip()
        try:
            return job(review) if review else None
        finally:
            self._edits.stop()  # those changes of the segments were the review's own

    def _change(self, job: _Job) -> None:
        self.run(lambda _: self._with_review(job), "review")

    def _on_edit(self, *_: object) -> None:
        self._edits.start(_EDIT_DELAY_MS)

    def _follow_edits(self) -> None:
        if self.widget.runner.busy:
            self._on_edit()
        elif review := self.review:
            self._change(BoneReview.update)
            said = self.widget.told.get("review")
            slicer.util.showStatusMessage(said.text if said and said.is_problem else review.findings.summary(), 10_000)
            self._mark()

    def _pick(self, checked: bool) -> None:
        if checked and (review := self.review):
            self._bring_back(review)
            self._picker.start()
        else:
            self._picker.stop()
        self.say("review", "Click the lesion in either view." if checked else "")

    def _add(self, view_name: str, point: list[float]) -> None:
        def add(review: BoneReview) -> None:
            view = dict(zip(PICTURE_VIEWS, review.views, strict=False)).get(view_name)
            if view is None:
                raise InputError("That click was not on a view of the scan; press Add and try again.")
            self.lesion = review.add(view, *review.pixel_at(view, point))

        self.ui.addSpotButton.setChecked(False)
        self._change(add)

    def _renumber(self, review: BoneReview) -> None:
        lesion = self._chosen()[0].lesion
        question = f"Lesion {lesion} is, at the patient's other visits, number"
        new = qt.QInputDialog.getInt(self.widget.parent, "Renumber", question, lesion, 1, 9999)
        review.renumber(lesion, new)
        self.lesion = new

    def _edit(self, review: BoneReview, kind: str, segment: str = "") -> None:
        """Open the view of the chosen lesion, or else the first."""
        spots = self._lesions().get(self.lesion or 0)
        view = review.views[spots[0].view] if spots else next(iter(review.views.values()))
        if kind == "regions":
            self.parameters.showRegions = True
            show_regions(review, True)
        views.edit_segments(getattr(view, kind), segment, keep_views=True)

    def _save_report(self, review: BoneReview) -> str | None:
        if path := ask_save_path(self.widget.parent, "Save the report", f"{review.scan_name} report", ".html"):
            review.save_report(path)
        return path and f"Saved {path}."

    def _save_captures(self, review: BoneReview) -> str | None:
        if folder := qt.QFileDialog.getExistingDirectory(self.widget.parent, "A folder for the DICOM pictures"):
            review.save_captures(folder)
        return folder and f"The pictures are in {folder}. They name the patient."

    def _missing_earlier(self) -> str:
        return "" if self.parameters.earlier else "Segment an earlier scan of this patient too, and choose its result."

    def _compare(self, progress: Progress) -> None:
        self.logic.compareBoneScans(self.parameters.earlier, self.result, progress)
