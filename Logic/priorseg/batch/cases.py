"""Case tables."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import starmap
from pathlib import Path

from priorseg.batch.paths import folded, folder_name, locate
from priorseg.core.errors import InputError
from priorseg.core.types import FilePath
from priorseg.io.tables import Row, read_table

SUMMARY_FILE, SHEET_FILE = "summary.csv", "index.html"
MAX_ID_BYTES = 200
_PATIENT = re.compile(r"(?i)(patient|subject|participant)[\W_]*(id|no|nr|number)?\W*")
_FILE_COLUMNS = ("image", "labels", "landmarks", "anterior", "posterior", "anterior_regions", "posterior_regions")


@dataclass(frozen=True)
class Case:
    """A row of a case table: `files` by column name, and a bone scan's `pixel_size` (mm) and `views`.

    `doubts` has a sentence for each column whose letters could be read in two ways. `columns` are the table's
    own, such as a patient or a PSA. The paths of a `private` case may name its patient, and must reach no result.
    """

    id: str
    files: dict[str, Path] = field(default_factory=dict)
    pixel_size: float | None = None
    views: str | None = None
    doubts: dict[str, str] = field(default_factory=dict)
    columns: dict[str, str] = field(default_factory=dict)
    private: bool = False

    @property
    def remarks(self) -> tuple[str, ...]:
        return (self.doubts["id"],) if "id" in self.doubts else ()

    def file(self, column: str) -> Path:
        if column not in self.files:
            raise InputError(f"Case {self.id} has nothing in column {column}; fill it in, or remove the row.")
        if column in self.doubts and not self.files[column].exists():
            raise InputError(f"{self.files[column]} does not exist. {self.doubts[column]}")
        return self.files[column]


def read_cases(path: FilePath, needs: Sequence[str] = ()) -> list[Case]:
    """The cases of a table with the columns `id` and `image` or `anterior`, and any others that the job `needs`.

    >>> priorseg.read_cases("demo/pelvis-input/cases.csv")[0].file("labels").name
    'day1_labels.nrrd'
    """
    layouts = [("id", first, *needs) for first in (("image",) if needs else ("image", "anterior", "posterior"))]
    rows = read_table(path, layouts, (*_FILE_COLUMNS, "pixel_size", "views"))
    if not rows:
        raise InputError(f"{path} lists no cases; add a row for each under the header.")
    written = {row.cells[column] for row in rows for column in _FILE_COLUMNS if column in row.cells}
    paths = locate(written, Path(path).absolute().parent)
    cases = with_patients([_case(row, paths) for row in rows])
    check_ids(cases, [row.place for row in rows])
    return cases


def check_ids(cases: Sequence[Case], places: Sequence[str] | None = None) -> None:
    """Refuse ids that could not each have a folder of their own."""
    seen: set[str] = set()
    for number, case in enumerate(cases):
        place = places[number] if places else f"Case {number + 1}"
        name = folded(folder_name(case.id))
        if not name:
            raise InputError(f"{place} has no id; give every case one.")
        if len(name.encode()) > MAX_ID_BYTES or name in (SUMMARY_FILE, SHEET_FILE):
            raise InputError(f"{place}: '{case.id[:40]}' cannot name a result's folder; choose another, short id.")
        if name in seen:
            raise InputError(f"{place} repeats the id '{case.id}'; give every case its own (letter case aside).")
        seen.add(name)


def with_patients(cases: Sequence[Case]) -> list[Case]:
    """The cases with their patients' column named `patient`, and each patient spelled as in their first row."""
    titles = [title for case in cases for title in case.columns if _PATIENT.fullmatch(title)]
    title = "patient" if "patient" in titles else next(iter(titles), None)
    spellings: dict[str, str] = {}

    def column(name: str, cell: str) -> tuple[str, str]:
        return ("patient", spellings.setdefault(folded(cell), cell)) if name == title else (name, cell)

    return [replace(case, columns=dict(starmap(column, case.columns.items()))) for case in cases]


def _case(row: Row, paths: dict[str, Path]) -> Case:
    files = {column: paths[row.cells[column]] for column in _FILE_COLUMNS if column in row.cells}
    pixel_size = row.number("pixel_size") if "pixel_size" in row.cells else None
    doubts = {column: row.doubt(column) for column in row.cells if row.doubt(column)}
    return Case(row.cells.get("id", ""), files, pixel_size, row.cells.get("views"), doubts, row.others)
