"""The lower part of the Bone scan tab: making a study, and stepping through its worklist."""

import tempfile
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from textwrap import shorten
from typing import Any

import qt
import slicer

from MorphonSDMRegistrationLib.bone_panel import BonePanel
from MorphonSDMRegistrationLib.patient_view import patient_view
from MorphonSDMRegistrationLib.row_list import RowList
from priorseg.batch.cases import SHEET_FILE
from priorseg.batch.cohort.scans import DONE, STARTED, UNREAD
from priorseg.core.errors import Cancelled, InputError
from priorseg.core.progress import Progress, part
from priorseg.findings.decisions import FLAGGED, UNUSABLE
from priorseg.findings.history import NEW
from priorseg.gui.layout import WORKLIST_LAYOUT
from priorseg.gui.parts import ask_save_path, fold_data_probe
from priorseg.mrml.bone_review import BoneReview
from priorseg.mrml.bone_worklist import CohortReview, Worklist, opened
from priorseg.mrml.results import inputs_of
from priorseg.mrml.running import compute
from priorseg.mrml.scene import Node
from priorseg.report.bone_scan import facts, number

_COLUMNS = ("Scan", "Patient", "Day", "BSI %", "State")
_FILTERS = {"All": None, "Unread": (UNREAD, STARTED, FLAGGED), "Flagged": (FLAGGED, "failed"), "Done": (DONE, UNUSABLE)}
_READER, _FOLDER = "PriorSeg/Reader", "PriorSeg/Study"
_TABLES_DELAY_MS, _MORE_FOR_EACH_SCAN_MS = 1500, 50
_GLANCE_MS = 100  # a key that was pressed before a scan was up must not decide on it


class StudyPanel(BonePanel):
    def __init__(self, widget: Any) -> None:
        super().__init__(widget)
        ui = self.ui
        self._selected: CohortReview | None = None
        self._view = patient_view()
        self._scans: RowList[str] = RowList(ui.worklistTable, _COLUMNS, "Scan", self._on_click)
        self._tables = self.timer(self._write_tables)
        self._glance = self.timer(lambda: setattr(self, "deaf", False))
        ui.filterBox.addItems(list(_FILTERS))
        ui.filterBox.currentIndexChanged.connect(widget.refreshSoon)
        ui.readerEdit.text = qt.QSettings().value(_READER, "")
        ui.readerEdit.textChanged.connect(self._set_reader)
        ui.readerEdit.returnPressed.connect(lambda: ui.spotTable.setFocus())  # so that keys decide again
        self.action("openStudy", self._open_study, hint="worklist")
        self.action(
            "dicomStudy", lambda progress: self._new(self._folder("A folder of DICOM"), progress), hint="worklist"
        )
        self.action("tableStudy", self._new_from_table, hint="worklist")
        self.action("sampleStudy", self._sample, hint="worklist")
        self._study_action("closeStudy", lambda worklist, _: self._close())
        self._study_action("previousScan", lambda worklist, _: self._step_scan(worklist, -1))
        self._study_action("nextScan", lambda worklist, _: self._step_scan(worklist, 1))
        self._study_action("studyPage", self._browse)
        self._study_action("studyCaptures", self._export)
        self._study_action("studyKey", self._save_key)
        self.review_action("flag", lambda review: self._toggle(review, FLAGGED))
        self.review_action("unusable", lambda review: self._toggle(review, UNUSABLE))
        for key, button in (("Left", ui.previousScanButton), ("Right", ui.nextScanButton), ("F", ui.flagButton)):
            self.key(key, button)

    @property
    def reading(self) -> CohortReview | None:
        """The worklist's review, while its scan is the selected one."""
        review = (worklist := opened()) and worklist.review
        return review if review and review.result is self.result else None

    def occupant(self) -> object:
        return self.reading

    def layout(self) -> int:
        return WORKLIST_LAYOUT if self.reading else super().layout()

    def notes(self) -> dict[int, str]:
        review = self.reading
        patient = review and review.worklist.patient
        return dict.fromkeys(patient.history.new_at(review.scan), NEW) if review and patient else {}

    def select(self, brought_in: Sequence[Node]) -> None:
        worklist = opened()
        review = worklist and worklist.review
        if worklist and review and review is not self._selected:
            self._selected, brought_in = review, []
            worklist.changed = self._changed
            if editor := getattr(slicer.modules, "SegmentEditorWidget", None):
                editor.editor.setUndoEnabled(
                    True
                )  # clears its Undo, which would bring back the last patient's outlines
            self.ui.readerEdit.text = worklist.reader = worklist.reader or self.ui.readerEdit.text
            if volumes := inputs_of(review.result):
                self._choose(*volumes)
        super().select(brought_in)

    def refresh(self) -> None:
        super().refresh()
        ui, worklist, review = self.ui, opened(), self.reading
        ui.boneInputs.visible = ui.boneResultSelector.visible = ui.followUpGroup.visible = review is None
        ui.worklistBox.visible = worklist is not None
        ui.studyStart.visible = worklist is None
        ui.flagButton.visible = ui.unusableButton.visible = ui.renumberButton.visible = review is not None
        ui.worklistGroup.title = f"Study {worklist.cohort.folder.name}".replace("&", "&&") if worklist else "Study"
        self._scans.show(self._rows(worklist) if worklist else {}, review.scan if review and self.review else None)
        ui.progressLabel.text = worklist.cohort.progress() if worklist else ""
        if review:
            about = facts(review.worklist.cohort.scans[review.scan].entry.about)
            ui.boneResultGroup.title = f"{review.scan}   {shorten(about, 50, placeholder=' …')}  ".replace("&", "&&")
            ui.boneResultGroup.toolTip = about
            ui.flagButton.checked, ui.unusableButton.checked = (
                review.findings.mark == one for one in (FLAGGED, UNUSABLE)
            )

    def present(self) -> None:
        review = self.reading
        patient = review and review.worklist.patient
        self._view.show(patient, review.findings) if review and patient else self._view.clear()
        super().present()
        if self.deaf and not self._glance.active:
            qt.QTimer.singleShot(0, lambda: self._glance.start(_GLANCE_MS))  # from when it is drawn

    def forget(self) -> None:
        with suppress(InputError, OSError):  # the tables are rebuilt when the study is next opened
            self._close(remove=False)
        super().forget()

    def conclude(self, decide: Callable[[], None]) -> str | None:
        decide()
        if review := self.reading:
            if not review.worklist.next_unread(self._scans.keys):
                return "No other scan in the list is left to read."
            self.deaf = True
        return None

    def can_undo(self) -> bool:
        return super().can_undo() or bool(self.reading and self.reading.worklist.decided)

    def undo(self, review: BoneReview) -> str:
        if not isinstance(review, CohortReview):
            return super().undo(review)
        review.worklist.undo()
        return self.undone()

    def _study_action(self, name: str, job: Callable[[Worklist, Progress], str | None]) -> None:
        def run(progress: Progress) -> str | None:
            worklist = opened()
            return job(worklist, progress) if worklist else None

        self.action(name, run, hint="worklist")

    def _rows(self, worklist: Worklist) -> Mapping[str, Sequence[str]]:
        """The scan in the scene stays listed, whatever its state has become."""
        wanted, rows = _FILTERS[self.ui.filterBox.currentText], {}
        for scan in worklist.cohort.scans.values():
            state = worklist.cohort.state_of(scan)
            if wanted is None or state in wanted or (worklist.review and worklist.review.scan == scan.id):
                about = scan.entry.about
                rows[scan.id] = scan.id, about.get("patient", ""), about.get("day", ""), number(scan.index, 2), state
        return rows

    def _show_scan(self, worklist: Worklist, scan: str) -> None:
        if self.reading and self._edits.active:
            self._with_review(BoneReview.update)  # a stroke in Segment Editor may not be saved yet
        worklist.show(scan)
        self.deaf = True

    def _on_click(self, scan: str) -> None:
        if worklist := opened():
            self.run(lambda _: self._show_scan(worklist, scan), "worklist")

    def _step_scan(self, worklist: Worklist, step: int) -> str | None:
        scans, scan = worklist.cohort.scans, worklist.review.scan if worklist.review else None
        while scan := self._scans.beside(scan, step):
            if scans[scan].reading:
                self._show_scan(worklist, scan)
                return None
        return "That is the end of the list."

    def _toggle(self, review: BoneReview, mark: str) -> str | None:
        if review.findings.mark == mark:
            review.mark("")
            return None
        return self.conclude(lambda: review.mark(mark))

    def _set_reader(self, name: str) -> None:
        qt.QSettings().setValue(_READER, name)
        if worklist := opened():
            worklist.reader = name

    def _changed(self) -> None:
        """Writing the tables holds the window, so they wait for a pause that is long beside that."""
        scans = len(worklist.cohort.scans) if (worklist := opened()) else 0
        self._tables.start(_TABLES_DELAY_MS + _MORE_FOR_EACH_SCAN_MS * scans)
        self.widget.refreshSoon()

    def _write_tables(self) -> None:
        if self.widget.runner.busy:
            self._changed()
        elif worklist := opened():
            self.run(lambda _: worklist.cohort.write(), "worklist")

    def _close(self, remove: bool = True) -> None:
        worklist, pending = opened(), self._tables.active
        self._tables.stop()
        self._selected, self.deaf = None, False
        self._view.clear()
        if worklist:
            worklist.close(remove)
            if pending:
                worklist.cohort.write()

    def _folder(self, title: str, start: str = "") -> str:
        return qt.QFileDialog.getExistingDirectory(self.widget.parent, title, start)

    def _open_study(self, progress: Progress) -> None:
        if folder := self._folder("The study's results folder", qt.QSettings().value(_FOLDER, "")):
            self._open_folder(folder, progress)

    def _open_folder(self, folder: str, progress: Progress) -> None:
        self.logic.openCohort(folder, self.ui.readerEdit.text, progress)
        qt.QSettings().setValue(_FOLDER, folder)
        fold_data_probe()
        # The form is enabled again only after this.
        qt.QTimer.singleShot(
            0, lambda: (self.ui.spotTable if self.ui.readerEdit.text else self.ui.readerEdit).setFocus()
        )

    def _new_from_table(self, progress: Progress) -> str | None:
        kinds = "Case tables (*.csv *.tsv *.txt *.xlsx);;All files (*)"
        return self._new(qt.QFileDialog.getOpenFileName(self.widget.parent, "A case table", "", kinds), progress)

    def _new(self, cases: str, progress: Progress, folder: str = "") -> str | None:
        folder = folder or (cases and self._folder("An empty folder for the results, or the study's own to add to it"))
        if not folder:
            return None
        chosen = self.parameters
        settings = {"model": chosen.skeleton, "regularization": chosen.boneRegularization}
        try:
            self.logic.segmentCohort(cases, folder, part(progress, 0, 0.95), **settings)
        except Cancelled:
            return "Stopped. Choosing the same two again goes on from here."
        self._open_folder(folder, part(progress, 0.95, 1))
        return None

    def _sample(self, progress: Progress) -> str | None:
        from priorseg.batch.cohort.sample import write_sample_study

        folder = Path(tempfile.mkdtemp(prefix="PriorSeg-", dir=slicer.app.temporaryPath))
        table = compute(lambda _: write_sample_study(folder / "dicom"), part(progress, 0, 0.1))
        return self._new(str(table), part(progress, 0.1, 1), str(folder / "synthetic"))

    def _browse(self, worklist: Worklist, progress: Progress) -> str:
        self._tables.stop()
        worklist.cohort.write()
        qt.QDesktopServices.openUrl(qt.QUrl.fromLocalFile(str(worklist.cohort.folder / SHEET_FILE)))
        return f"The tables are in {worklist.cohort.folder}."

    def _export(self, worklist: Worklist, progress: Progress) -> str | None:
        source = self._folder("The DICOM folder that the study was made from")
        if not (out := source and self._folder("A folder for the DICOM pictures, outside the study's")):
            return None
        written = self.logic.exportCohort(worklist.cohort.folder, source, out, progress)
        return f"The pictures of {len(written)} of {len(worklist.cohort.scans)} scans are in {out}. They name patients."

    def _save_key(self, worklist: Worklist, progress: Progress) -> str | None:
        from priorseg.batch.cohort.enrolment import write_key

        source = self._folder("The DICOM folder that the study was made from")
        if not (path := source and ask_save_path(self.widget.parent, "Save the key outside the study", "key", ".csv")):
            return None
        compute(lambda _: write_key(Path(source), worklist.cohort.folder, Path(path)), progress)
        return f"{path} says who the study numbers are. Keep it apart from the results."
