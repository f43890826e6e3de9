"""The Course tab."""

from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import qt

from priorseg.core.progress import Progress, part
from priorseg.core.structures import listing
from priorseg.gui import views
from priorseg.gui.panel import MODEL_FILES, write
from priorseg.gui.parts import ask_rtstruct_paths, ask_save_path, fold_data_probe, list_texts
from priorseg.gui.result_panel import ResultPanel
from priorseg.gui.runner import Message
from priorseg.mrml import courses, visits
from priorseg.mrml.cases import contours_of, images, volume_of
from priorseg.mrml.course_outputs import LEGEND, clear_comparison, day_results
from priorseg.mrml.results import COURSE, is_accepted
from priorseg.mrml.scene import Node, dicom_file_of, linked
from priorseg.mrml.segments import segment_names
from RegionalAppearanceSegLib.course_tables import show_scores, show_structures

_OF_DOSE = " Doses are in Gy, and are not recalculated."
_NO_PLOTS = " For its plots, run slicer.util.pip_install('matplotlib') in the Python console, and save again."
_BONE = "bone alone"


class CoursePanel(ResultPanel):
    job, inputs, name = COURSE, ("day",), "dayResult"

    def __init__(self, widget: Any) -> None:
        super().__init__(widget)
        self.sample_action("sampleCourse", lambda progress: self._take(self.logic.addSampleCourse(progress), progress))
        self.action("segmentDay", self._segment, self._missing)
        for name, job, missing in (
            ("openExport", self._open, str),
            ("openStructures", self._open_structures, lambda: "" if self.parameters.plan else "Choose the plan."),
            ("previousDay", lambda progress: self._step(-1, progress), lambda: self._no_more(-1)),
            ("nextDay", lambda progress: self._step(1, progress), lambda: self._no_more(1)),
        ):
            self.action(name, job, missing, "segmentDay")
        self.result_action("acceptDay", self._accept, missing=lambda: "Accepted." * is_accepted(self.result))
        self.result_action("editDay", self._edit, "acceptDay")
        self.result_action("exportDay", self._export, "acceptDay")
        self.result_action("compareMatches", lambda progress: self._compare(True, progress))
        self.result_action(
            "scoreDay", lambda progress: self._compare(False, progress), "compareMatches", self._no_reference
        )
        self.result_action("openReference", self._open_reference, "compareMatches")
        self.result_action("clearComparison", lambda _: clear_comparison(self.result), "compareMatches")
        self.action(
            "saveCourse",
            self._save,
            lambda: "" if self.course and day_results(self.course) else "Segment a day.",
            "course",
        )
        self.action("removeDay", self._remove, self._none_learned, "course")
        self.action("learnReference", self._learn, lambda: self._missing() or self._no_reference(), "course")
        self.action("loadCourse", self._load, hint="course")
        self.action("saveCourseModel", self._save_model, lambda: "" if self.course else "Segment a day.", "course")
        self.ui.alignedOnBox.connect("activated(int)", self._choose_set_up)
        self.ui.structureTable.cellClicked.connect(lambda *_: views.centre_segment(self.result, self._current()))

    @property
    def course(self) -> Node:
        return courses.course_of(self.parameters.plan, self.parameters.planStructures)

    def fits(self, node: Node) -> bool:
        return super().fits(node) and (course := self.course) is not None and linked(node, "model") is course

    @property
    def scans(self) -> list[Node]:
        return [self.parameters.day or self.parameters.plan]

    def select(self, brought_in: Sequence[Node]) -> None:
        chosen = self.parameters
        scans = [one for one in images(solid=True) if not visits.is_dose(one)]
        contoured = (one for one in scans if any(volume_of(drawn) is one for drawn in contours_of(one)))
        self.offer("plan", scans, None if chosen.plan in scans else next(contoured, None))
        self._offer_contours("plan", "planStructures", required=True)
        doses = [one for one in images(solid=True) if one not in (chosen.plan, chosen.day)]
        self.offer_with("plan", "dose", doses, linked(chosen.plan, "dose"))
        later = [one for one in visits.later_scans(chosen.plan) if one is not chosen.dose] if chosen.plan else []
        if not self.changed("day") and (fitting := [one for one in brought_in if one in later]):
            chosen.day = fitting[0]
        self.offer("day", later, next(iter(later), None))
        self._offer_contours("day", "reference", required=False)

    def refresh(self) -> None:
        super().refresh()
        chosen, result = self.parameters, self.result
        show_structures(self.ui.structureTable, result)
        show_scores(self.ui.scoreTable, linked(result, "scores"))
        write(self.ui.doseNote, Message("Shifts are in mm." + _OF_DOSE * bool(linked(result, "dose"))))
        write(self.ui.scoreNote, Message(LEGEND if linked(result, "scores") else ""))
        if result and is_accepted(result):
            write(self.ui.dayResultDoubts, Message())
            write(self.ui.dayResultLabel, Message())
        list_texts(self.ui.learnedBox, courses.learned_days(self.course))
        names = segment_names(chosen.planStructures) if chosen.dose and chosen.planStructures else []
        list_texts(self.ui.alignedOnBox, [_BONE, *names])
        self.ui.alignedOnBox.currentIndex = 1 + names.index(chosen.alignedOn) if chosen.alignedOn in names else 0
        self.ui.alignedOnBox.enabled = bool(names)

    def answer(self) -> str:
        doubted = sum(one["status"] in ("review", "failed") for one in courses.figures_of(self.result).values())
        day, days = self.parameters.day, visits.days_of(self.parameters.plan)
        place = f"Day {days.index(day) + 1} of {len(days)}"
        if (date := visits.date_of(day)) not in day.GetName():  # the DICOM module may call every day "CBCT"
            place += f", {date}"
        return place + (f": {doubted} to check" if doubted and not is_accepted(self.result) else "")

    def subject(self) -> object:
        return super().subject(), self.scans

    def show(self) -> None:
        views.show_volume(self.scans[0], self.result)

    def _offer_contours(self, leader: str, name: str, *, required: bool) -> None:
        volume = getattr(self.parameters, leader)
        offered = contours_of(volume) if volume else []
        own = next((one for one in offered if volume_of(one) is volume), None)
        self.offer_with(leader, name, offered, own)
        if required:
            self.offer(name, offered, own or (offered[0] if len(offered) == 1 else None))

    def _missing(self) -> str:
        chosen = self.parameters
        if not chosen.plan:
            return "Open an export, or load a planning scan and choose it as the plan."
        if not chosen.planStructures:
            return "Choose the plan's structures, or open their RTSTRUCT file."
        return "" if chosen.day else "Load a later scan."

    def _no_reference(self) -> str:
        return "" if self.parameters.reference else "Choose or open a reference, under Compare."

    def _none_learned(self) -> str:
        return "" if courses.learned_days(self.course) else "No day is learned."

    def _current(self) -> str:
        """The name of the structure whose row is selected."""
        table = self.ui.structureTable
        return table.item(table.currentRow(), 0).text() if table.currentRow() >= 0 else ""

    def _beyond(self, step: int) -> list[Any]:
        days = [day for day in visits.days_of(self.parameters.plan) if day is not self.parameters.dose][::step]
        return days[days.index(self.parameters.day) + 1 :] if self.parameters.day in days else days * (step > 0)

    def _no_more(self, step: int) -> str:
        return "" if self.parameters.plan and self._beyond(step) else "There is no other day that way."

    def _step(self, step: int, progress: Progress) -> str:
        day, passed = visits.usable_day(self.parameters.plan, self._beyond(step), progress)
        self.parameters.day = day or self.parameters.day
        return " ".join(passed)

    def _take(self, plan: Node, progress: Progress) -> str:
        """Select a plan that has just been loaded, and its first day."""
        day, passed = visits.usable_day(plan, visits.days_of(plan), progress)
        chosen = self.parameters
        chosen.plan, chosen.planStructures, chosen.dose = plan, linked(plan, "structures"), linked(plan, "dose")
        chosen.day, chosen.alignedOn = day, ""
        return " ".join(passed)

    def _open(self, progress: Progress) -> str | None:
        if not (folder := qt.QFileDialog.getExistingDirectory(self.widget.parent, "Choose one patient's export")):
            return None
        plan, remarks = visits.open_export(folder, progress)
        found = (
            f"Days after the plan: {len(visits.days_of(plan))}. There is {'a' if linked(plan, 'dose') else 'no'} dose."
        )
        return " ".join([found, *remarks, self._take(plan, progress)])

    def _open_structures(self, progress: Progress) -> None:
        if drawn := self._ask_structures(self.parameters.plan, "Open the plan's structure set", progress):
            self.parameters.planStructures = drawn

    def _open_reference(self, progress: Progress) -> None:
        if drawn := self._ask_structures(self.parameters.day, "Open this day's structure set", progress):
            self.parameters.reference = drawn

    def _ask_structures(self, volume: Node, title: str, progress: Progress) -> Node:
        path = qt.QFileDialog.getOpenFileName(self.widget.parent, title, str(Path(dicom_file_of(volume) or "").parent))
        return visits.open_structures(path, volume, progress) if path else None

    def _load(self, progress: Progress) -> None:
        if path := qt.QFileDialog.getOpenFileName(self.widget.parent, "Load a course", "", MODEL_FILES):
            self._take(linked(courses.load(path, progress), "plan"), progress)

    def _started(self, progress: Progress) -> Node:
        return self.course or self.logic.startCourse(self.parameters.plan, self.parameters.planStructures, progress)

    def _segment(self, progress: Progress) -> None:
        chosen, box = self.parameters, self.ui.alignedOnBox
        day, match, dose, target = chosen.day, chosen.dayMatch, chosen.dose, box.currentText * bool(box.currentIndex)
        split = 0.0 if self.course else 0.4
        course = self._started(part(progress, 0, split))
        chosen.dayResult = self.logic.segmentDay(day, course, match, dose, target or None, part(progress, split))
        fold_data_probe()

    def _choose_set_up(self, index: int) -> None:
        self.parameters.alignedOn = self.ui.alignedOnBox.currentText if index else ""

    def _edit(self, _: Progress) -> None:
        views.edit_segments(self.result, self._current(), overlap=True)

    def _accept(self, progress: Progress) -> str:
        self.logic.acceptDay(self.result, progress)
        return "The course has learned this day."

    def _export(self, progress: Progress) -> str | None:
        if paths := ask_rtstruct_paths(self.widget.parent, self.parameters.day):
            self.logic.saveRTStruct(self.result, *paths, progress)
        return paths and f"Saved {paths[1]}."

    def _compare(self, matches: bool, progress: Progress) -> None:
        self.logic.compareDay(self.result, self.parameters.reference, matches, progress=progress)

    def _learn(self, progress: Progress) -> str:
        day, reference = self.parameters.day, self.parameters.reference
        others = self.logic.learnDay(self._started(progress), day, reference, progress=progress)
        left = f" The plan has nothing named like {listing(others)}; rename any that it does have."
        return f"The course has learned the reference.{left * bool(others)}"

    def _remove(self, progress: Progress) -> str:
        day = self.ui.learnedBox.currentText
        self.logic.removeDay(self.course, day, progress)
        return f"The course no longer knows {day}."

    def _save(self, progress: Progress) -> str | None:
        folder = qt.QFileDialog.getExistingDirectory(self.widget.parent, "Choose a folder for the course's results")
        lack = "" if find_spec("matplotlib") else _NO_PLOTS
        return folder and f"The report is {self.logic.saveCourse(self.course, folder, progress)}.{lack}"

    def _save_model(self, _: Progress) -> str | None:
        if path := ask_save_path(self.widget.parent, "Save the course", self.course.GetName(), ".priorseg"):
            self.logic.saveModel(self.course, path)
        return path and f"Saved {path}."
