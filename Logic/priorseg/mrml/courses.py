"""A treatment course on nodes. The course belongs to its plan's nodes, and each result to its day's volume."""

import json
from collections.abc import Mapping
from itertools import chain, count
from pathlib import Path
from typing import Any

import SimpleITK as sitk

from priorseg.core.conversion import to_image
from priorseg.core.errors import InputError
from priorseg.core.progress import Progress, part
from priorseg.core.structures import Structures
from priorseg.core.types import FilePath
from priorseg.course.dose import PlannedDose
from priorseg.course.model import Course, start_course
from priorseg.course.names import matched
from priorseg.course.record import entries_of
from priorseg.course.result import DayResult
from priorseg.io.dose import read_dose
from priorseg.io.notes import FRAME_OF_REFERENCE, with_verdict
from priorseg.mrml.results import COURSE, Origin, all_results, checksums, inputs_of, set_accepted
from priorseg.mrml.running import compute
from priorseg.mrml.scene import Node, dicom_file_of, link, linked, new_outputs, nodes_of, require
from priorseg.mrml.segments import add_segmentation, add_segments, structures_from, voxel_counts
from priorseg.mrml.stored_models import MODEL_KIND, encoded, is_model_node, model_from, replace_model, store_model
from priorseg.mrml.visits import add_contoured, check_patient, frame_of, is_unscaled_dose, reading_of
from priorseg.mrml.volumes import Placement, add_volume, image_from, own_grid

_PLAN, _DAYS, _SUMMARY, _FIGURES = "PriorSeg.Plan", "PriorSeg.Days", "PriorSeg.Summary", "PriorSeg.Figures"
_LEARNED_AS = "PriorSeg.LearnedAs"


def start(volume: Node, labels: Node, progress: Progress | None = None) -> Node:
    """The node of a new course, which links to its `plan` volume and its `structures`."""
    image, placement = image_from(volume, "The planning scan", part(progress, 0, 0.05))
    planned = structures_from(labels, placement, progress=part(progress, 0.05, 0.1))
    stamp, name = _stamp(volume, labels), volume.GetName()
    course = compute(lambda report: start_course(image, planned, progress=part(report, 0.1)), progress)
    return _linked_course(store_model(course, f"{name} course", progress), course, volume, labels, stamp)


def load(path: FilePath, progress: Progress | None = None) -> Node:
    """Like `start`, from a saved course. The plan's volume is the reduced copy that the file holds."""
    course = model_from(path, "course", progress)
    node = store_model(course, Path(path).stem, progress)
    overview = course.first.overview
    volume = add_contoured(f"{node.GetName()} plan", to_image(overview.values, overview.grid), course.structures)
    labels = linked(volume, "structures")
    return _linked_course(node, course, volume, labels, _stamp(volume, labels))


def course_of(volume: Node, labels: Node) -> Node:
    """The newest course that was started from these nodes as they now are, or None."""
    own = [node for node in _courses() if (linked(node, "plan"), linked(node, "structures")) == (volume, labels)]
    return next((n for n in own[::-1] if volume and labels and n.GetAttribute(_PLAN) == _stamp(volume, labels)), None)


def learned_days(course: Node) -> list[str]:
    return json.loads(course.GetAttribute(_DAYS)) if course else []


def segment_day(
    volume: Node,
    source: Any,
    match: str = "geometric",
    dose: Node = None,
    aligned_on: str | None = None,
    progress: Progress | None = None,
) -> Node:
    """A segmentation with every structure of the course `source`. With a dose, it links to its `doseOnPlan`."""
    image, placement = image_from(volume, "The day's scan", part(progress, 0, 0.05))
    plan = linked(source, "plan") if is_model_node(source) else None
    check_patient(volume, plan)
    origin, name, reading = Origin(COURSE, volume), volume.GetName(), reading_of(volume)
    course: Course = model_from(source, "course", progress)
    dose_image, frame = dose and _dose_image(dose), frame_of(plan) if plan else ""

    def work(report: Progress | None) -> tuple[DayResult, sitk.Image | None, dict[str, Any]]:
        planned = PlannedDose.of(dose_image, course.structures, aligned_on, frame) if dose else None
        day = with_verdict(course.segment(image, match, progress=part(report, 0.05, 0.9)), reading)
        return day, planned and planned.on_plan(day), _figures(day, planned)

    day, on_plan, figures = compute(work, progress)
    with new_outputs(f"{name} structures", volume):
        node = add_segmentation(f"{name} structures ({match})", placement.grid, volume)
        node.GetDisplayNode().SetVisibility2DFill(False)  # nested fills would hide the scan
        add_segments(node, day.structures, placement.grid)
        link(node, "volume", volume)
        link(node, "model", source if is_model_node(source) else None)
        link(node, "dose", dose)
        if on_plan is not None:
            link(node, "doseOnPlan", add_volume(f"{name} dose on the plan", on_plan, window=(0, 80)))
        node.SetAttribute(_SUMMARY, json.dumps(day.summary | {"aligned_on": aligned_on}))
        node.SetAttribute(_FIGURES, json.dumps(figures))
        origin.record(node, day)
    return node


def day_from(result: Node, progress: Progress | None = None) -> DayResult:
    """A result of `segment_day` as it now stands."""
    require(result, "The result", "vtkMRMLSegmentationNode")
    volume = linked(result, "volume")
    if not (result.GetAttribute(_SUMMARY) and volume):
        raise InputError(f"'{result.GetName()}' is no day of a course, or its scan is gone; segment the scan again.")
    grid = own_grid(volume)
    placement = Placement(grid) if grid else image_from(volume, progress=progress)[1]
    summary = json.loads(result.GetAttribute(_SUMMARY))
    return DayResult.restored(summary, structures_from(result, placement, progress=progress))


def dose_settings(result: Node) -> tuple[Node, str | None]:
    """The dose with which a day was segmented, and the structure on which it was set up."""
    return linked(result, "dose"), json.loads(result.GetAttribute(_SUMMARY))["aligned_on"]


def dose_of(result: Node, course: Course) -> PlannedDose | None:
    node, aligned_on = dose_settings(result)
    return node and PlannedDose.of(_dose_image(node), course.structures, aligned_on)


def _dose_image(dose: Node) -> sitk.Image:
    """With its frame of reference, unless the user has placed it by a transform."""
    if is_unscaled_dose(dose) and not dose.GetParentTransformNode() and (file := dicom_file_of(dose)):
        return read_dose(file)
    image = image_from(dose, "The dose")[0]
    image.SetMetaData(FRAME_OF_REFERENCE, "" if dose.GetParentTransformNode() else frame_of(dose))
    return image


def model_of(result: Node) -> Node:
    if not (node := linked(result, "model")):
        raise InputError(f"The course of '{result.GetName()}' is not in the scene; segment its scan again.")
    return node


def figures_of(result: Node) -> dict[str, dict[str, Any]]:
    """By name: `status`, `words`, and unless it has been edited since, `shift`, `mean` and `d95`."""
    counts = voxel_counts(result)
    rows = json.loads(result.GetAttribute(_FIGURES))
    edited = {"shift": None, "mean": None, "d95": None, "status": "edited"}
    return {
        name: row if counts[name] == row["voxels"] else row | edited for name, row in rows.items() if name in counts
    }


def accept(result: Node, progress: Progress | None = None) -> None:
    """Add a day, as corrected, to its course's node, in place of whatever that has learned from its scan."""
    node, day = model_of(result), day_from(result, part(progress, 0, 0.05))
    course: Course = model_from(node, "course", progress)
    dose, counts = dose_of(result, course), voxel_counts(result)
    figures = compute(lambda _: _figures(day, dose), part(progress, 0.05, 0.1))
    volume = linked(result, "volume")
    image = image_from(volume, progress=part(progress, 0.1, 0.15))[0]
    name = _learn(node, course, volume, image, day.structures, None, part(progress, 0.15))
    set_accepted(result, counts == voxel_counts(result))
    result.SetAttribute(_LEARNED_AS, name)
    result.SetAttribute(_FIGURES, json.dumps(figures))


def learn(
    node: Node, volume: Node, labels: Node, names: Mapping[str, str] | None = None, progress: Progress | None = None
) -> list[str]:
    """Add any contoured day to a course's node. Returns the names of its structures that the plan lacks."""
    require(node, "The course", "vtkMRMLTextNode")
    course: Course = model_from(node, "course", progress)
    image, placement = image_from(volume, progress=part(progress, 0, 0.05))
    drawn = structures_from(labels, placement, progress=part(progress, 0, 0.05))
    _learn(node, course, volume, image, drawn, names, part(progress, 0.05))
    return matched(drawn, course.structures, names)[1]


def _learn(
    node: Node,
    course: Course,
    volume: Node,
    image: sitk.Image,
    drawn: Structures,
    names: Mapping[str, str] | None,
    progress: Progress,
) -> str:
    """Learn a day in place of whatever was learned from its scan, and return the id that it gets."""
    check_patient(volume, linked(node, "plan"))
    name = volume.GetName()

    def work(report: Progress | None) -> tuple[Course, str, str]:
        others = course.without_scan(image, progress=part(report, 0, 0.2))
        # Two volumes may share a name, and the second must not replace the first.
        day = next(one for one in chain([name], (f"{name} ({n})" for n in count(2))) if one not in others.days)
        learned = others.with_day(image, drawn, day, names=names, progress=part(report, 0.2, 0.9))
        return learned, encoded(learned), day

    learned, text, day = compute(work, progress)
    _update(node, learned, text)
    for result in _results_of(node):
        if inputs_of(result) == [volume]:
            set_accepted(result, False)
    return day


def forget(node: Node, day: str, progress: Progress | None = None) -> None:
    """Take one of the `learned_days` out of a course's node."""
    require(node, "The course", "vtkMRMLTextNode")
    course: Course = model_from(node, "course", progress)
    left = compute(lambda report: course.without_day(day, progress=report), progress)
    _update(node, left, compute(lambda _: encoded(left), progress))
    for result in _results_of(node):
        if result.GetAttribute(_LEARNED_AS) == day:
            set_accepted(result, False)


def _courses() -> list[Node]:
    return [node for node in nodes_of("vtkMRMLTextNode") if node.GetAttribute(MODEL_KIND) == Course.kind]


def _results_of(course: Node) -> list[Node]:
    return [result for result in all_results(COURSE) if linked(result, "model") is course]


def _stamp(volume: Node, labels: Node) -> str:
    drawn = voxel_counts(labels) if labels.IsA("vtkMRMLSegmentationNode") else checksums([labels])
    return json.dumps([checksums([volume]), drawn], sort_keys=True)


def _linked_course(node: Node, course: Course, volume: Node, labels: Node, stamp: str) -> Node:
    link(node, "plan", volume)
    link(node, "structures", labels)
    node.SetAttribute(_PLAN, stamp)
    node.SetAttribute(_DAYS, json.dumps(list(course.days)))
    return node


def _update(node: Node, course: Course, text: str) -> None:
    replace_model(node, text)
    node.SetAttribute(_DAYS, json.dumps(list(course.days)))


def _figures(day: DayResult, dose: PlannedDose | None) -> dict[str, Any]:
    voxels = {one.name: one.voxels for one in day.structures}
    return {
        name: {
            "voxels": voxels[name],
            "status": entry.verdict.status,
            "words": " ".join(entry.verdict.reasons + entry.verdict.remarks),
            "shift": entry.shift,
            "mean": entry.histogram and entry.histogram.mean,
            "d95": entry.histogram and entry.histogram.dose_to(95),
        }
        for name, entry in entries_of(day, dose).items()
    }
