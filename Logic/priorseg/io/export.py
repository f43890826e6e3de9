"""Sorting out the folder that a planning system exports: its scans in order of time, their structure sets, the dose."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from pydicom.dataset import Dataset

from priorseg.core.errors import InputError
from priorseg.core.progress import Progress, tracked
from priorseg.core.types import FilePath
from priorseg.io.dicom import parsing, read_dataset
from priorseg.io.files import existing, files_in, is_dicom
from priorseg.io.rtstruct import referenced_series
from priorseg.io.rtstruct_writing import AUTOMATIC
from priorseg.io.slices import frame_count, is_placed
from priorseg.io.visits import PLAN, Visit, Visits

_CLOCKS = ("Acquisition", "Series", "Content", "Study")  # the scans of a course often share one study
_FEWEST_SLICES = 4


@dataclass(frozen=True)
class Entry:
    """What sorting needs of one file. `refers_to` are the UIDs of series, slices, structure sets or plans."""

    file: Path
    modality: str
    instance: str
    series: str
    number: str
    frame: str
    patient: str
    time: str
    slices: int
    kind: str
    is_automatic: bool
    refers_to: frozenset[str]


@dataclass(eq=False)
class _Scan:
    entries: list[Entry]
    drawn: list[Entry] = field(default_factory=list)

    @property
    def first(self) -> Entry:
        return self.entries[0]

    @property
    def order(self) -> tuple[str, str]:
        return min(one.time for one in self.entries), self.first.number.zfill(12)

    def __str__(self) -> str:
        return f"The {self.first.modality} series of {self.first.file}"


def read_export(folder: FilePath, progress: Progress | None = None) -> Visits:
    """The plan is the scan that the first RTPLAN was made on, or else the earliest with a structure set."""
    if not existing(folder).is_dir():
        raise InputError(f"{folder} is a file; give the export's folder.")
    entries, remarks = [], []
    for file in filter(is_dicom, tracked(files_in(folder), progress, "Sorting the export")):
        try:
            entries.append(read_entry(file))
        except InputError as error:
            remarks.append(f"Left out: {error}")
    scans = _scans(entries)
    for drawn in (one for one in entries if one.modality == "RTSTRUCT" and not one.is_automatic):
        if owner := _owner(drawn, scans):
            owner.drawn.append(drawn)
        else:
            remarks.append(f"{drawn.file} is left out, as nothing tells on which of these scans it was drawn.")
    plans = [one for one in entries if one.modality in ("RTPLAN", "RTIONPLAN")]
    planned = {uid for one in plans for uid in one.refers_to}
    plan = _plan(scans, planned, folder)
    visits: list[Visit] = []
    for scan in [plan, *(one for one in scans if one is not plan)]:
        if scan.first.modality != plan.first.modality:
            remarks.append(f"{scan} is left out, as the plan is {plan.first.modality}.")
        elif "" < scan.order[0] < plan.order[0]:
            remarks.append(f"{scan} is left out, as it is older than the plan.")
        else:
            visits.append(_visit(f"day{len(visits)}" if visits else PLAN, scan, plan, planned, remarks))
    own = {one.instance for one in plans if one.refers_to & {drawn.instance for drawn in plan.drawn}}
    return Visits(visits[0], visits[1:], _doses(entries, plan, own, remarks), remarks)


def read_entry(file: Path) -> Entry:
    header = read_dataset(file, pixels=False)
    with parsing(file):

        def text(keyword: str) -> str:
            return str(header.get(keyword) or "").strip()

        modality = text("Modality")
        clocks = ("StructureSet", "InstanceCreation") if modality == "RTSTRUCT" else _CLOCKS
        times = (text(f"{one}Date") and text(f"{one}Date") + text(f"{one}Time") for one in clocks)
        time = re.sub(r"[:.\-]", "", next(filter(None, times), ""))
        is_scan = modality != "RTDOSE" and is_placed(header) and "LOCALIZER" not in (header.get("ImageType") or ())
        frames = header.get("ReferencedFrameOfReferenceSequence") or [header]
        return Entry(
            file,
            modality,
            text("SOPInstanceUID"),
            text("SeriesInstanceUID"),
            text("SeriesNumber"),
            text("FrameOfReferenceUID") or str(frames[0].get("FrameOfReferenceUID") or ""),
            text("PatientID").casefold(),
            time,
            frame_count(header) * is_scan,
            text("DoseSummationType"),
            # A planning system that saves corrections may keep the description, but names itself as the maker.
            (text("SeriesDescription"), text("Manufacturer")) == (AUTOMATIC, "PriorSeg"),
            frozenset(_references(header)),
        )


def date_in(time: str) -> str:
    """The ISO date of an entry's `time`."""
    return re.sub(r"^(\d{4})(\d\d)(\d\d).*", r"\1-\2-\3", time)


def _references(header: Dataset) -> set[str]:
    items = [*header.get("ReferencedStructureSetSequence", []), *header.get("ReferencedRTPlanSequence", [])]
    series = referenced_series(header)
    for region in () if series else header.get("ROIContourSequence", []):
        for contour in region.get("ContourSequence", [])[:1]:
            items += contour.get("ContourImageSequence", [])
    return series | {str(item.get("ReferencedSOPInstanceUID") or "") for item in items} - {""}


def _scans(entries: Sequence[Entry]) -> list[_Scan]:
    """In order of time. An anonymiser may have given each slice a series of its own."""
    by_series: dict[object, list[Entry]] = {}
    for one in entries:
        if one.slices:
            by_series.setdefault((one.series or one.file.parent, one.number), []).append(one)
    groups: dict[object, list[Entry]] = {}
    for key, (first, *rest) in by_series.items():
        is_lone = first.slices == 1 and not rest
        groups.setdefault((first.file.parent, first.number, first.frame) if is_lone else key, []).extend([first, *rest])
    scans = [_Scan(group) for group in groups.values() if sum(one.slices for one in group) >= _FEWEST_SLICES]
    return sorted(scans, key=lambda scan: (not scan.order[0], scan.order))


def _owner(drawn: Entry, scans: Sequence[_Scan]) -> _Scan | None:
    """Cone beams often share the plan's frame of reference, so it decides only where nothing else is stated."""
    if drawn.refers_to:
        found = [s for s in scans if any(drawn.refers_to & {one.series, one.instance} for one in s.entries)]
    else:
        found = [scan for scan in scans if scan.first.frame == drawn.frame]
    return found[0] if len(found) == 1 else None


def _plan(scans: Sequence[_Scan], planned: set[str], folder: FilePath) -> _Scan:
    drawn = [scan for scan in scans if scan.drawn]
    candidates = [scan for scan in drawn if any(one.instance in planned for one in scan.drawn)] or drawn
    if not candidates:
        held = f"{len(scans)} scan(s), and no RTSTRUCT that was drawn on one" if scans else "no DICOM scan"
        raise InputError(f"{folder} holds {held}; export the plan with its structure set, and the later scans.")
    if len({scan.first.patient for scan in candidates} - {""}) > 1:
        raise InputError(f"{folder} holds the plans of several patients; give one patient's folder.")
    if len(candidates) > 1 and candidates[0].order == candidates[1].order:
        raise InputError(f"Nothing in {folder} says which scan is the plan; list the scans in a table, the plan first.")
    return candidates[0]


def _visit(name: str, scan: _Scan, plan: _Scan, planned: set[str], remarks: list[str]) -> Visit:
    drawn = max(scan.drawn, key=lambda one: (one.instance in planned, one.time), default=None)
    if drawn and len(scan.drawn) > 1:
        why = "the one that the plan names" if drawn.instance in planned else "the newest"
        remarks.append(f"{name} has {len(scan.drawn)} structure sets; {drawn.file} is used, as {why}.")
    is_foreign = len({scan.first.patient, plan.first.patient} - {""}) > 1
    return Visit(
        name,
        scan.first.file,
        drawn.file if drawn else None,
        tuple(one.file for one in scan.entries),
        date_in(scan.order[0]),
        f"{scan} has another patient's ID than the plan; take it out of the export." * is_foreign,
    )


def _doses(entries: Sequence[Entry], plan: _Scan, own_plans: set[str], remarks: list[str]) -> list[Path]:
    """The files whose sum is the planned dose: the whole plan's, or else each beam's."""
    doses = list({one.instance or one.file: one for one in entries if one.modality == "RTDOSE"}.values())
    fitting = [one for one in doses if one.frame in ("", plan.first.frame)]
    fitting = [one for one in fitting if one.refers_to & own_plans] or fitting
    beams = [one for one in fitting if one.kind == "BEAM"]
    whole = [one for one in fitting if one.kind in ("PLAN", "MULTI_PLAN")] or [o for o in fitting if o not in beams]
    if len(whole) == 1 or (not whole and len({one.refers_to for one in beams}) == 1):
        return [one.file for one in whole or beams]
    if doses:
        remarks.append(f"None of the {len(doses)} dose file(s) is plainly the plan's, so none is used; choose one.")
    return []
