"""What is made of a course's results in the scene: a day's comparison, and the folder of the whole course."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import slicer

from priorseg.appearance.matches import MATCHES
from priorseg.batch.course import CourseRun, publish_course
from priorseg.batch.jobs import STRUCTURES_FILE
from priorseg.batch.ownership import publishing
from priorseg.batch.paths import folded
from priorseg.core.errors import InputError
from priorseg.core.image import Image
from priorseg.core.progress import Progress, part
from priorseg.core.result import Verdict
from priorseg.core.structures import Structures
from priorseg.core.types import FilePath
from priorseg.course.comparison import compare_structures
from priorseg.course.model import Course
from priorseg.course.names import matched
from priorseg.course.record import CourseRecord, DayRecord, entries_of
from priorseg.io.notes import with_verdict
from priorseg.mrml.courses import day_from, dose_of, dose_settings, model_of
from priorseg.mrml.exchange import save_rtstruct
from priorseg.mrml.results import COURSE, is_accepted, results_for
from priorseg.mrml.running import compute
from priorseg.mrml.scene import Node, dicom_file_of, link, linked, new_outputs
from priorseg.mrml.segments import add_segmentation, add_segments, structures_from
from priorseg.mrml.stored_models import model_from
from priorseg.mrml.tables import add_table
from priorseg.mrml.visits import date_of, days_of
from priorseg.mrml.volumes import image_from
from priorseg.report.course import REPORT_FILE

_COLOURS = {
    "reference": (1.0, 1.0, 1.0),
    "global": (0.3, 0.6, 1.0),
    "clustered": (1.0, 0.6, 0.0),
    "geometric": (0.0, 0.9, 0.5),
}
LEGEND = "White: the reference. Blue: the global match. Orange: clustered. Green: geometric."
_HEADER = ("Structure", "Contour", "Dice", "Surface", "95% mm", "Mean")


def compare(
    result: Node,
    reference: Node = None,
    *,
    matches: bool = False,
    names: Mapping[str, str] | None = None,
    progress: Progress | None = None,
) -> Node:
    """A table of scores against the `reference`, or without one against the result; with `matches`, of all three.

    The result links to it as `scores`, and to their outlines as `comparison`.
    """
    if not (reference or matches):
        raise InputError("There is nothing to compare the result with; give a reference, or ask for the matches.")
    own, volume = day_from(result, part(progress, 0, 0.05)).structures, linked(result, "volume")
    image, placement = image_from(volume, progress=part(progress, 0, 0.05))
    drawn = reference and structures_from(reference, placement, progress=part(progress, 0, 0.05))
    course: Course = model_from(model_of(result), "course", progress)
    organs = {name for name, role in course.roles.items() if role == "organ"}

    def work(report: Progress | None) -> tuple[dict[str, Structures], list[tuple[Any, ...]]]:
        sets = {"result": own} if drawn else {}
        blind = course.without_scan(image, progress=part(report, 0, 0.25)) if matches else course
        for number, match in enumerate(MATCHES if matches else (), 1):
            found = blind.segment(image, match, progress=part(report, number / 4, (number + 1) / 4)).structures
            sets[match] = found.only(n for n, one in enumerate(found) if one.name in organs)
        rows = [
            (
                name,
                kind,
                *(figure and round(figure, digits) for figure, digits in zip(score, (3, 3, 1, 1), strict=False)),
            )
            for kind, found in sets.items()
            for name, score in (compare_structures(found, drawn or own, names=names) if found else {}).items()
        ]
        sets.pop("result", None)
        order = [one.name for one in own]
        outlines = sets | ({"reference": matched(drawn, own, names)[0]} if drawn else {})
        return outlines, sorted(rows, key=lambda row: order.index(row[0]))

    outlines, rows = compute(work, progress)
    clear_comparison(result)
    with new_outputs(f"{volume.GetName()} comparison", volume):
        node = add_segmentation(f"{volume.GetName()} comparison", placement.grid, volume)
        node.GetDisplayNode().SetVisibility2DFill(False)
        for kind, found in outlines.items():
            members = (replace(one, name=f"{one.name} ({kind})", colour=_COLOURS[kind]) for one in found)
            add_segments(node, Structures(found.grid, tuple(members)), placement.grid)
        link(result, "comparison", node)
        link(result, "scores", add_table(f"{volume.GetName()} scores", _HEADER, rows))
    return linked(result, "scores")


def clear_comparison(result: Node) -> None:
    for node in filter(None, (linked(result, "comparison"), linked(result, "scores"))):
        slicer.mrmlScene.RemoveNode(node)


def day_results(course: Node) -> list[Node]:
    """In the days' order, the result of each that was made or chosen last."""
    scans = [day for day in days_of(linked(course, "plan")) if isinstance(day, slicer.vtkMRMLNode)]
    own = ([one for one in results_for(COURSE, scan) if linked(one, "model") is course] for scan in scans)
    return [results[-1] for results in own if results]


def save_course(node: Node, folder: FilePath, progress: Progress | None = None) -> Path:
    """Write the `day_results`, as corrected, as `priorseg course` would. Returns the report's path."""
    results = day_results(node)
    if not results:
        raise InputError("No day of this course has been segmented yet; segment one.")
    days = {linked(result, "volume").GetName(): result for result in results}
    if len(set(map(folded, days))) < len(results):
        raise InputError("Two days' volumes have one name, which their folders cannot; rename one.")
    publish_course(lambda report: _SceneRun(node, results[-1], report), days, folder, progress=progress)
    return Path(folder, REPORT_FILE)


class _SceneRun(CourseRun[Node]):
    """The dose is that of the `last` result, and only the days that were segmented with it are summed."""

    def __init__(self, node: Node, last: Node, progress: Progress) -> None:
        self.course = model_from(node, "course", progress)
        self.record = CourseRecord(self.course.structures, dose_of(last, self.course))
        self._dose_settings = dose_settings(last)

    def add(self, result: Node, folder: Path, progress: Progress) -> None:
        volume = linked(result, "volume")
        name, image = volume.GetName(), image_from(volume)[0]
        day = day_from(result).pictured(Image.of(image), self.course.structures)
        with publishing(folder) as staging:
            if dicom_file_of(volume):
                save_rtstruct(result, None, staging / STRUCTURES_FILE, part(progress, 0, 0.5))
            compute(lambda _: day.save(staging), part(progress, 0.5))
        accepted = Verdict(remarks=("A person has accepted these contours.",) * is_accepted(result))
        verdict = with_verdict(day, accepted).verdict
        self.record.days.append(DayRecord(name, date_of(volume), verdict, entries_of(day, self.record.dose)))
        if (on_plan := linked(result, "doseOnPlan")) and dose_settings(result) == self._dose_settings:
            self.record.add_dose(name, image_from(on_plan)[0])

    def finish(self, folder: Path, levels: Sequence[float], progress: Progress) -> None:
        finish = super().finish
        compute(lambda report: finish(folder, levels, part(report)), progress)
