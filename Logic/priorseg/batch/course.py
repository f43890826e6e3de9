"""A whole treatment course, from an export or a case table to a folder of results. It resumes like any batch."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import SimpleITK as sitk

from priorseg.appearance.matches import MATCHES
from priorseg.batch.cases import Case, read_cases
from priorseg.batch.jobs import Job, with_rtstruct
from priorseg.batch.outcome import run_case
from priorseg.batch.ownership import digest, publishing
from priorseg.batch.paths import folded, folder_name
from priorseg.core.errors import InputError, about, one_of
from priorseg.core.progress import Progress, part
from priorseg.core.result import Status, Verdict
from priorseg.core.structures import Structures, listing
from priorseg.core.types import FilePath
from priorseg.course.dose import PlannedDose
from priorseg.course.model import Course, start_course
from priorseg.course.names import checked_names, matched, named_apart
from priorseg.course.record import CourseRecord, DayRecord, entries_of
from priorseg.course.result import STRUCTURES_FILE
from priorseg.io.dose import read_dose
from priorseg.io.files import existing
from priorseg.io.images import read_image, source_files
from priorseg.io.notes import FRAME_OF_REFERENCE, noted, reading_verdict, with_verdict
from priorseg.io.structures import read_structures
from priorseg.io.visits import Visit, Visits
from priorseg.io.writing import write_image
from priorseg.loading import load_result
from priorseg.report.course import DOSE_TABLE_FILE, REPORT_FILE, SUM_FILE, TABLE_FILE, write_course

if TYPE_CHECKING:
    from priorseg.io.series import Series

MODEL_FILE, DAY_DOSE_FILE = "course.priorseg", "dose_on_plan.nrrd"


def read_visits(source: FilePath, progress: Progress | None = None) -> Visits:
    """An export's folder, or a case table whose first row is the plan."""
    if existing(source).is_dir():
        from priorseg.io.export import read_export

        return read_export(source, progress)
    plan, *days = cases = read_cases(source, ["labels"])
    if len({text for case in cases for name, text in case.columns.items() if name.casefold() == "patient"} - {""}) > 1:
        raise InputError(f"{source} lists several patients, and a course is one's; make a table for each.")
    for case in cases:
        if folded(folder_name(case.id)) in (TABLE_FILE, DOSE_TABLE_FILE, SUM_FILE, REPORT_FILE, MODEL_FILE):
            raise InputError(f"{source}: '{case.id}' cannot name a result's folder; choose another id.")
    return Visits(
        Visit(plan.id, plan.file("image"), plan.file("labels")),
        [Visit(case.id, case.file("image"), case.files.get("labels")) for case in days],
    )


def run_course(
    source: FilePath,
    out: FilePath,
    *,
    match: str = "geometric",
    names: Mapping[str, str] | None = None,
    learning: bool = True,
    dose: FilePath | None = None,
    aligned_on: str | None = None,
    levels: Sequence[float] = (),
    progress: Progress | None = None,
    on_day: Callable[[DayRecord], None] | None = None,
) -> CourseRecord:
    """Put each later day of an export's folder or a case table in `out/<id>/`, beside course.csv and report.html.

    A day with structures of its own is segmented from the days before it, compared with them, and then learned.
    `names` maps the days' names to the plan's. `dose` stands in for the export's own, `aligned_on` names the structure
    on which the patient is set up after the bones, and `levels` are the doses in Gy at which volumes are given.

    >>> record = priorseg.run_course("demo/course-input/cases.csv", "course", learning=False)
    >>> [day.id for day in record.days]
    ['day1', 'day2', 'day3']
    """
    visits = read_visits(source, part(progress, 0, 0.03))
    visits = replace(visits, dose=[Path(dose)]) if dose else visits
    if not visits.days:
        raise InputError(" ".join([f"{source} has a plan, but no later scan; add one.", *visits.remarks]))
    if aligned_on and not visits.dose:
        raise InputError(f"The set-up on '{aligned_on}' matters only to a dose, and there is none; give one.")

    def begin(report: Progress) -> _Run:
        return _Run(visits, match, names, learning, aligned_on, report)

    days = {visit.id: visit for visit in visits.days}
    return publish_course(begin, days, out, levels, part(progress, 0.03), on_day)


class CourseRun[Day]:
    """Where a course's days come from: files that are to be segmented, or the results in Slicer's scene."""

    course: Course
    record: CourseRecord

    def add(self, day: Day, folder: Path, progress: Progress) -> None:
        """Write the day's own folder, and add it to the `record`."""
        raise NotImplementedError

    def finish(self, folder: Path, levels: Sequence[float], progress: Progress) -> None:
        progress(0, "Writing the report")
        self.course.save(folder / MODEL_FILE)
        write_course(self.record, folder, folder_name, levels)


def publish_course[Day](
    begin: Callable[[Progress], CourseRun[Day]],
    days: Mapping[str, Day],
    out: FilePath,
    levels: Sequence[float] = (),
    progress: Progress | None = None,
    on_day: Callable[[DayRecord], None] | None = None,
) -> CourseRecord:
    """Write a course's folder, with the `days` by id. `begin` is called once the folder is known to be free."""
    folder = Path(out).absolute()
    with publishing(folder, names=(TABLE_FILE, REPORT_FILE, MODEL_FILE)) as staging:
        run = begin(part(progress, 0, 0.07))
        for number, (name, day) in enumerate(days.items()):
            share = part(progress, *(0.07 + 0.88 * n / len(days) for n in (number, number + 1)))
            run.add(day, folder / folder_name(name), share)
            if on_day:
                on_day(run.record.days[-1])
        run.finish(staging, levels, part(progress, 0.95))
    return run.record


class _Run(CourseRun[Visit]):
    """`history` stands for everything that the course has been made from so far."""

    def __init__(
        self,
        visits: Visits,
        match: str,
        names: Mapping[str, str] | None,
        learning: bool,
        aligned_on: str | None,
        progress: Progress,
    ) -> None:
        plan = visits.plan
        assert plan.labels is not None
        image, _ = plan.read()
        planned = named_apart(read_structures(plan.labels, image))
        self.names = checked_names(names, [one.name for one in planned])
        dose = None
        if visits.dose:
            with about(visits.dose[0]):
                dose = PlannedDose.of(read_dose(*visits.dose), planned, aligned_on, noted(image, FRAME_OF_REFERENCE))
        with about(plan.image):
            self.course = start_course(image, planned, progress=progress)
        reading = reading_verdict(image)
        remarks = [*visits.remarks, *(f"{plan.id}: {sentence}" for sentence in reading.reasons + reading.remarks)]
        self.record = CourseRecord(planned, dose, remarks=remarks)
        self.match = one_of(match, MATCHES, "match")
        self.learning = learning
        files = [*plan.files, *source_files(plan.labels), *visits.dose]
        self.history: list[object] = [match, aligned_on, _digests(files)]

    def add(self, visit: Visit, folder: Path, progress: Progress) -> None:
        job = _DayJob(self.course, self.match, self.record.dose, visit, self.history, part(progress, 0, 0.6))
        progress(0, visit.id)
        outcome = run_case(job, Case(visit.id), folder)
        day = DayRecord(visit.id, visit.date, Verdict(cast(Status, outcome.status), outcome.reasons, outcome.remarks))
        if outcome.saved and (folder / STRUCTURES_FILE).exists():
            remarks: list[str] = []
            drawn = self._drawn(job, remarks)
            try:
                day = replace(day, entries=entries_of(load_result(folder), self.record.dose, drawn))
                if self.record.dose:
                    self.record.add_dose(visit.id, read_image(folder / DAY_DOSE_FILE))
            except InputError as error:
                day = replace(day, verdict=Verdict("failed", (str(error),)))
            if drawn and self.learning:
                self._learn(job, drawn, remarks, part(progress, 0.6, 1))
            self.record.remarks += [f"{visit.id}: {remark}" for remark in remarks]
        self.record.days.append(day)

    def _drawn(self, job: _DayJob, remarks: list[str]) -> Structures | None:
        if job.visit.labels is None:
            return None
        try:
            drawn, others = matched(read_structures(job.visit.labels, job.scan[0]), self.course.structures, self.names)
        except InputError as error:
            remarks.append(f"Its own structures were not used. {error}")
            return None
        if others:
            remarks.append(f"The plan has nothing named like its {listing(others)}; map any that it does have.")
        return drawn

    def _learn(self, job: _DayJob, drawn: Structures, remarks: list[str], progress: Progress) -> None:
        try:
            self.course = self.course.with_day(job.scan[0], drawn, job.visit.id, progress=progress)
        except InputError as error:
            remarks.append(f"It was not learned. {error}")
        else:
            assert job.visit.labels is not None
            self.history = [*self.history, job.files, _digests(source_files(job.visit.labels)), self.course.days]


@dataclass(frozen=True)
class _DayJob(Job):
    course: Course
    match: str
    dose: PlannedDose | None
    visit: Visit
    history: Sequence[object]
    progress: Progress
    columns = ()
    outputs = (*Job.outputs, STRUCTURES_FILE)

    @cached_property
    def scan(self) -> tuple[sitk.Image, Series | None]:
        return self.visit.read()

    @cached_property
    def files(self) -> list[str]:
        return _digests(self.visit.files)

    def identity(self) -> dict[str, Any]:
        return {"history": self.history, "scan": self.files, "refusal": self.visit.refusal}

    def run(self, case: Case, folder: Path) -> None:
        image, series = self.scan
        with about(self.visit.image):
            day = self.course.segment(image, self.match, progress=self.progress)
            if self.dose:
                write_image(self.dose.on_plan(day), folder / DAY_DOSE_FILE)
        with_rtstruct(with_verdict(day, reading_verdict(image)), day.usable, series, folder).save(folder)


def _digests(files: Sequence[Path]) -> list[str]:
    return sorted(digest(existing(file)) for file in files)
