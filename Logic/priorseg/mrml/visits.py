"""A course's scans in the scene. Those of an export are read one at a time, as the user steps through them."""

import json
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

import SimpleITK as sitk
import slicer

from priorseg.batch.course import read_visits
from priorseg.bonescan.stamp import Stamp
from priorseg.core.conversion import to_image
from priorseg.core.errors import InputError
from priorseg.core.grid import Grid
from priorseg.core.image import Image
from priorseg.core.intensities import soft_tissue_window
from priorseg.core.progress import Progress
from priorseg.core.result import Verdict
from priorseg.core.structures import Structures
from priorseg.core.types import FilePath
from priorseg.course.names import named_apart
from priorseg.io.dicom import read_dataset
from priorseg.io.dose import read_dose
from priorseg.io.export import date_in, read_entry
from priorseg.io.notes import FRAME_OF_REFERENCE, SERIES, noted, reading_verdict, verdict_in, verdict_text
from priorseg.io.structures import read_structures
from priorseg.io.visits import Visit
from priorseg.mrml.cases import images
from priorseg.mrml.running import compute
from priorseg.mrml.scene import OUTPUT, SLICE, Node, all_linked, dicom_file_of, file_of, link, linked, nodes_of
from priorseg.mrml.segments import add_segmentation, add_segments
from priorseg.mrml.volumes import add_volume, own_grid, stored_grid, volume_voxels

_EXPORT, _VISIT, _READING = "PriorSeg.Export", "PriorSeg.Visit", "PriorSeg.Reading"
_FRAME, _DATE = "PriorSeg.FrameOfReference", "PriorSeg.Date"
_TIME, _PATIENT = "PriorSeg.Time", "PriorSeg.PatientCode"
_DOSE_MARKS = ("PriorSeg.Dose", "DicomRtImport.DoseVolume")  # the second is SlicerRT's


def open_export(source: FilePath, progress: Progress | None = None) -> tuple[Node, list[str]]:
    """The plan's volume, which links to its `structures` and any `dose`; and what was left out of the export."""
    visits = compute(lambda report: read_visits(source, report), progress)
    dose = compute(lambda _: read_dose(*visits.dose), progress) if visits.dose else None
    name = Path(source).resolve().stem
    unrelated = images(solid=True)
    plan = _add_visit(visits.plan, name, progress)
    listing = slicer.mrmlScene.AddNewNodeByClass("vtkMRMLTextNode", f"{name} days")
    listing.SetHideFromEditors(True)
    listing.SetAttribute(_EXPORT, name)
    listing.SetText(json.dumps([asdict(one) for one in visits.days], default=lambda path: str(path.absolute())))
    link(listing, "plan", plan)
    link(listing, "unrelated", *unrelated)
    if dose is not None:
        add_dose(dose, plan)
    return plan, list(visits.remarks)


def add_contoured(name: str, image: sitk.Image, structures: Structures | None) -> Node:
    """A volume that links to its `structures`, if it has any."""
    scan = Image.of(image)
    # Slicer's own window spans air to bone, in which organs cannot be told apart.
    volume = add_volume(
        name, image, window=None if scan.kind == "other" else soft_tissue_window(scan.values, scan.kind)
    )
    volume.SetAttribute(_READING, verdict_text(reading_verdict(image)))
    volume.SetAttribute(_FRAME, noted(image, FRAME_OF_REFERENCE))
    if structures:
        _add_structures(volume, structures, structures.grid)
    return volume


def open_structures(path: FilePath, volume: Node, progress: Progress | None = None) -> Node:
    """A segmentation from a file that was drawn on this volume. Slicer alone reads no RTSTRUCT."""
    in_world = own_grid(volume)
    if in_world is None:
        raise InputError(f"'{volume.GetName()}' is under a warping transform; open its whole export instead.")
    # The file knows nothing of the volume's parent transforms.
    image = to_image(volume_voxels(volume), stored_grid(volume))
    image.SetMetaData(FRAME_OF_REFERENCE, frame_of(volume))
    image.SetMetaData(SERIES, _tag(volume, "SeriesInstanceUID"))
    structures = compute(lambda _: read_structures(path, image), progress)
    if not structures:
        raise InputError(f"{path} holds no structure; choose this scan's structure set.")
    return _add_structures(volume, structures, in_world)


def add_dose(dose: sitk.Image, plan: Node) -> None:
    node = add_volume(f"{plan.GetName()} dose", dose)
    node.SetAttribute(_DOSE_MARKS[0], "1")
    node.SetAttribute(_FRAME, noted(dose, FRAME_OF_REFERENCE))
    link(plan, "dose", node)


def frame_of(volume: Node) -> str:
    """The UID of a volume's frame of reference; empty if it did not come from DICOM."""
    return volume.GetAttribute(_FRAME) or _tag(volume, "FrameOfReferenceUID")


def date_of(volume: Node) -> str:
    """Empty unless the volume is of an export, or came from DICOM."""
    return volume.GetAttribute(_DATE) or date_in(_from_header(volume, _TIME))


def check_patient(volume: Node, plan: Node) -> None:
    """Refuse a scan whose DICOM patient ID is not the plan's. Without both IDs, only the bones can tell."""
    if plan and len({_from_header(one, _PATIENT) for one in (volume, plan)} - {""}) > 1:
        raise InputError(f"'{volume.GetName()}' has another patient's ID than the plan; choose this patient's scan.")


def reading_of(volume: Node) -> Verdict:
    """What had to be done to read a volume of an export."""
    return verdict_in(volume.GetAttribute(_READING))


def is_dose(volume: Node) -> bool:
    return any(map(volume.GetAttribute, _DOSE_MARKS)) or is_unscaled_dose(volume)


def is_unscaled_dose(volume: Node) -> bool:
    """Without SlicerRT, the DICOM module loads an RTDOSE as the file's whole numbers, not in Gy."""
    tree = slicer.mrmlScene.GetSubjectHierarchyNode()
    item = tree.GetItemByDataNode(volume)
    is_rtdose = bool(item) and tree.GetItemAttribute(item, "DICOM.Modality") == "RTDOSE"
    return is_rtdose and not any(map(volume.GetAttribute, _DOSE_MARKS))


def later_scans(plan: Node) -> list[Node]:
    """The volumes that may be days of this plan: no dose, job's output, other plan, or day of another's export.

    Nor, if the plan is an export's, whatever was in the scene before it. Those that state no time come last.
    """
    plans, listing = {linked(one, "plan") for one in images()}, _listing(plan)
    unrelated = all_linked(listing, "unrelated") if listing else []

    def is_free(volume: Node) -> bool:  # an export's day is not, even once its plan is deleted
        return not (linked(volume, "plan") or any(map(volume.GetAttribute, (_VISIT, OUTPUT))) or volume in plans)

    own = [one for one in images(solid=True) if is_free(one) or linked(one, "plan") is plan]
    scans = [one for one in own if one not in (plan, *unrelated) and not is_dose(one)]
    return sorted(scans, key=lambda one: (not (time := _from_header(one, _TIME)), time))


def days_of(plan: Node) -> list[Node | Visit]:
    """In order: an export's days, loaded or not yet; and then any other scans."""
    scans, listing = later_scans(plan), _listing(plan)
    loaded = {one.GetAttribute(_VISIT): one for one in scans}
    entries = json.loads(listing.GetText()) if listing else []
    listed = [loaded.get(entry["id"]) or _visit(entry) for entry in entries]
    return [*listed, *(one for one in scans if one not in listed)]


def day_volume(plan: Node, day: Node | Visit, progress: Progress | None = None) -> Node:
    """One of `days_of` as a volume, which links to any `structures` that the export has for it."""
    if not isinstance(day, Visit):
        return day
    volume = _add_visit(day, _listing(plan).GetAttribute(_EXPORT), progress)
    link(volume, "plan", plan)
    return volume


def usable_day(plan: Node, days: list[Node | Visit], progress: Progress | None = None) -> tuple[Node, list[str]]:
    """The first of `days` that can be read, or None; and why each one before it could not."""
    passed: list[str] = []
    for day in days:
        try:
            return day_volume(plan, day, progress), passed
        except InputError as error:
            passed.append(f"{day.id} is passed over. {error}")
    return None, passed


def _from_header(volume: Node, attribute: str) -> str:
    if volume.GetAttribute(attribute) is None:
        _note_header(volume)
    return volume.GetAttribute(attribute) or ""


def _note_header(volume: Node) -> None:
    """Keep a scan's time and patient on its node: a refresh must read no file, and a scene outlives the files."""
    file, time, patient = dicom_file_of(volume), "", ""
    if file:
        with suppress(InputError, OSError):
            entry = read_entry(Path(file))
            time, patient = entry.time, entry.patient
    if file or file_of(volume):  # otherwise it may still be loading
        volume.SetAttribute(_TIME, time)
        code = Stamp.of_header(patient, "").person  # a whole digest could be traced back to a short ID
        volume.SetAttribute(_PATIENT, "" if code is None else str(code))


def _tag(volume: Node, keyword: str) -> str:
    file = dicom_file_of(volume)
    return str(read_dataset(file, pixels=False).get(keyword) or "") if file else ""


def _add_structures(volume: Node, structures: Structures, grid: Grid) -> Node:
    drawn = add_segmentation(f"{volume.GetName()} structures", grid, volume)
    drawn.GetDisplayNode().SetVisibility2DFill(False)
    drawn.GetDisplayNode().SetVisibility(False)
    add_segments(drawn, named_apart(structures), grid)
    link(volume, "structures", drawn)
    return drawn


def _listing(plan: Node) -> Node:
    own = (one for one in nodes_of("vtkMRMLTextNode") if one.GetAttribute(_EXPORT) and linked(one, "plan") is plan)
    return next(own, None) if plan else None


def _visit(entry: dict[str, Any]) -> Visit:
    labels, slices = entry["labels"] and Path(entry["labels"]), tuple(map(Path, entry["slices"]))
    return Visit(entry["id"], Path(entry["image"]), labels, slices, entry["date"], entry["refusal"])


def _add_visit(visit: Visit, export: str, progress: Progress | None) -> Node:
    def read(_: Progress | None) -> tuple[sitk.Image, Structures | None, str]:
        image, series = visit.read()
        structures = read_structures(visit.labels, image) if visit.labels else None
        return image, structures, str(series.files[0].absolute()) if series else ""

    image, structures, first_slice = compute(read, progress)
    volume = add_contoured(f"{export} {visit.id} {visit.date}".strip(), image, structures)
    volume.SetAttribute(_VISIT, visit.id)
    volume.SetAttribute(_DATE, visit.date)
    volume.SetAttribute(SLICE, first_slice)
    _note_header(volume)
    return volume
