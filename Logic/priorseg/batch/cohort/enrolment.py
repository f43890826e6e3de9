"""A cohort's roster from a case table or a folder of DICOM: patients get study numbers, and dates become days."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from datetime import date
from pathlib import Path
from typing import TYPE_CHECKING

from priorseg.batch.cases import Case, with_patients
from priorseg.batch.cohort.columns import DAY, days_in, title_of
from priorseg.batch.cohort.patients import PATIENTS_FOLDER
from priorseg.batch.cohort.roster import ROSTER_FILE, Entry, Roster, lone_names, unused
from priorseg.batch.cohort.tables import TABLES
from priorseg.batch.paths import folded, folder_name
from priorseg.bonescan.scan import VIEWS
from priorseg.core.errors import InputError
from priorseg.core.progress import Progress, tracked
from priorseg.io.files import is_dicom, read_start
from priorseg.io.writing import write_csv

if TYPE_CHECKING:
    from priorseg.batch.cohort.headers import Header

_STUDY_NUMBER = "P{:03}"
_KEY = ("id", "patient", "patient_id", "patient_name", "date", "file")


def cases_in_export(export: Path, folder: Path, progress: Progress | None = None) -> list[Case]:
    """A case for each scan under `export`. Those that the cohort in `folder` has keep their ids and patients.

    Nothing that names a patient is stored, so a patient is recognised by the pixels of the scans enrolled before.
    """
    from priorseg.batch.cohort.headers import scans_under

    if folder.resolve().is_relative_to(export.resolve()):
        raise InputError(
            f"{folder} lies inside the DICOM folder, which must stay as it is; choose another for results."
        )
    scans, roster = scans_under(export, progress), Roster.of(folder)
    known = {entry.content: entry for entry in roster.entries}
    present = {scan.content for scan in scans}
    for entry in roster.entries:
        if entry.content not in present and (folder / folder_name(entry.id)).exists():
            raise InputError(
                f"Scan {entry.id} of this cohort is not in {export}, and patients are recognised by their earlier "
                "scans; keep all scans in one folder, or delete that scan's results."
            )
    patients = {_who(scan): known[scan.content].patient for scan in scans if scan.content in known}
    ids = [entry.id for entry in roster.entries] + roster.unlisted(folder)
    numbers = unused(_STUDY_NUMBER, [*(entry.patient for entry in roster.entries), *(i.partition("-")[0] for i in ids)])
    for scan in sorted(scans, key=lambda scan: scan.content):  # an order that says nothing of names or dates
        if _who(scan) not in patients:
            patients[_who(scan)] = next(numbers)
    cases = []
    for scan in sorted(scans, key=lambda scan: (patients[_who(scan)], scan.date or date.max, scan.content)):
        patient, old = patients[_who(scan)], known.get(scan.content)
        ids.append(old.id if old else next(unused(f"{patient.replace('{', '').replace('}', '')}-{{}}", ids)))
        files = dict(zip(VIEWS if scan.files[1:] else ["image"], scan.files, strict=False))
        cases.append(Case(ids[-1], files, columns={"patient": patient} | (old.columns if old else {}), private=True))
    return cases


def enrolled(cases: Sequence[Case], folder: Path, progress: Progress | None = None) -> Roster:
    """The table's `patient`, and its `day` or `date`, come before the headers'."""
    for case in cases:
        if folded(case.id) in (ROSTER_FILE, PATIENTS_FOLDER, *TABLES):
            raise InputError(f"'{case.id}' names a file of the cohort itself; give that case another id.")
    before, cases = Roster.of(folder), with_patients(cases)
    headers = [header_of_case(case) for case in tracked(cases, progress, "Reading headers")]
    rows = [case.columns for case in cases]
    patients = _patients(cases, headers, before)
    persons = _persons(headers)
    used = "patient", title_of(DAY, rows)
    entries = [
        Entry(
            case.id, patient, day, persons.get(header), header.content if header else "",
            {title: cell for title, cell in case.columns.items() if title not in used},
        )
        for case, header, patient, day in zip(cases, headers, patients, _days(rows, headers, patients), strict=True)
    ]  # fmt: skip
    roster = Roster(tuple(entries))
    return replace(roster, left_out=tuple(roster.unlisted(folder)))


def header_of_case(case: Case) -> Header | None:
    paths = [case.files[view] for view in VIEWS if view in case.files] or [*filter(None, [case.files.get("image")])]
    if not any(is_dicom(path) or path.is_dir() for path in paths):  # which spares pictures the import of pydicom
        return None
    from priorseg.batch.cohort.headers import header_of

    return header_of(paths)


def write_key(source: Path, folder: Path, path: Path) -> None:
    """Write who the study numbers are, for the scans under `source` that the cohort in `folder` has."""
    from priorseg.batch.cohort.headers import scans_under

    check_outside(path, folder)
    if path.exists() and not read_start(path, 99).startswith(",".join(_KEY).encode() + b"\r"):
        raise InputError(f"{path} exists and is no key as PriorSeg writes it; choose another name.")
    found = {scan.content: scan for scan in scans_under(source)}
    rows = [
        (entry.id, entry.patient, scan.patient_id, scan.patient_name, scan.date, str(scan.files[0]))
        for entry in Roster.of(folder).entries
        if (scan := found.get(entry.content))
    ]
    if not rows:
        raise InputError(f"{source} holds none of this cohort's scans; give the DICOM folder that it was made from.")
    write_csv(_KEY, rows, path)


def check_outside(path: Path, folder: Path) -> None:
    if path.resolve().is_relative_to(folder.resolve()):
        raise InputError(f"{path} would name patients, and {folder} names none; choose a place outside it.")


def _who(scan: Header) -> str:
    return scan.person or scan.content


def _persons(headers: Sequence[Header | None]) -> dict[Header | None, int]:
    """A number for each person that the headers name. A trait that one lacks is taken from another with its ID."""
    named = [header for header in headers if header and header.person]
    known = {(h.person, at): trait for h in named for at, trait in enumerate(h.traits) if trait}
    keys = [(h.person, *(trait or known.get((h.person, at)) for at, trait in enumerate(h.traits))) for h in named]
    numbers = {key: number for number, key in enumerate(dict.fromkeys(keys), 1)}
    return {header: numbers[key] for header, key in zip(named, keys, strict=True)}


def _patients(cases: Sequence[Case], headers: Sequence[Header | None], before: Roster) -> list[str]:
    given = [case.columns.get("patient", "") for case in cases]
    # A person keeps the name that the table gives another of the scans, or else the number of an earlier run.
    earlier = {entry.id: entry.patient for entry in before.entries if entry.person is not None}
    names: dict[str, str] = {}
    for header, name in zip([*headers, *headers], given + [earlier.get(case.id, "") for case in cases], strict=True):
        if header and header.person and name and name not in names.values():
            names.setdefault(header.person, name)
    numbers = unused(_STUDY_NUMBER, [*given, *earlier.values(), *(case.id for case in cases)])
    for header in headers:
        if header and header.person and header.person not in names:
            names[header.person] = next(numbers)
    lone = lone_names([case.id for case in cases], given)
    return [name or names.get(h.person if h else "") or own for name, h, own in zip(given, headers, lone, strict=True)]


def _days(rows: Sequence[dict[str, str]], headers: Sequence[Header | None], patients: list[str]) -> list[int | None]:
    """For each patient, all from the table or all from the headers, whichever dates more of the scans."""
    sources = days_in(rows), [header.date.toordinal() if header and header.date else None for header in headers]
    places: dict[str, list[int]] = {}
    for at, patient in enumerate(patients):
        places.setdefault(patient, []).append(at)
    days: list[int | None] = [None] * len(rows)
    for own in places.values():
        dated = max(({at: day for at in own if (day := source[at]) is not None} for source in sources), key=len)
        for at, day in dated.items():
            days[at] = day - min(dated.values())
    return days
