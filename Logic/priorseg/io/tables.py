"""Reading tables as spreadsheets and people save them."""

import csv
import io
import re
import unicodedata
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace

from priorseg.core.errors import InputError
from priorseg.core.types import FilePath
from priorseg.io.files import existing, read_start
from priorseg.io.numbers import WITH_COMMA, as_in_a_workbook, decimal_marks, parsed_number
from priorseg.io.text import decoded

_SEPARATORS = ",;\t"
_NOTHING = ("", "-", "na", "n/a", "#n/a", "nan", "null")  # how people, R and pandas write an empty cell
_TOTAL = re.compile(r"(?i)((grand |sub-?)?totale?s?|summ?e?|gesamt|somme|suma|mean|average|count)(: *\d.*|\W*)")
_ZIP, _OLD_WORKBOOK = b"PK\3\4", b"\xd0\xcf\x11\xe0"
_Lines = list[tuple[int, list[str]]]


@dataclass(frozen=True)
class Row:
    """`cells` by lower-case column name, without the empty ones; `place` names the file and line for messages."""

    place: str
    cells: dict[str, str]
    is_unicode: bool = True
    decimal_marks: str = ".,"
    others: dict[str, str] = field(default_factory=dict)  # the columns not asked for, by their names as written

    def doubt(self, column: str) -> str:
        """A sentence, if the cell's letters could be read in another way."""
        if self.is_unicode or self.cells.get(column, "").isascii():
            return ""
        return (
            f"The table does not name its encoding, so '{self.cells[column]}' was read as Western European; "
            "if other letters were meant, save it as CSV UTF-8."
        )

    def number(self, column: str) -> float:
        """A cell as a number, written with a decimal point or comma, and perhaps 'mm'."""
        text = self.cells.get(column, "")
        try:
            return parsed_number(text, self.decimal_marks)
        except ValueError as error:
            raise InputError(f"{self.place}: {text!r} in column {column} {error}") from error


def read_table(path: FilePath, layouts: Sequence[Sequence[str]], optional: Collection[str] = ()) -> list[Row]:
    """The rows under the first line that names every column of one of the `layouts`.

    `cells` has the columns of `layouts` and `optional`. Titles, empty rows and closing totals are passed over.
    """
    needed = set().union(*layouts)
    closest: list[str] = []
    for lines, separator, is_unicode in _readings(path):
        for at, (_, cells) in enumerate(lines):
            names = _column_names(cells, needed, set(optional))
            if any(set(layout) <= set(names) for layout in layouts):
                body = [line for line in lines[at + 1 :] if line[1] != cells]  # joined tables repeat the header
                rows = _rows(path, names, cells, body, separator)
                marks = decimal_marks((c for row in rows for name, c in row.cells.items() if name != "id"), separator)
                return [replace(row, is_unicode=is_unicode, decimal_marks=marks) for row in rows]
            if at == 0 and len(cells) > len(closest):
                closest = cells
    wanted = " or ".join(", ".join(layout) for layout in layouts)
    found = f"starts with {', '.join(closest)[:80]!r}" if closest else "is empty"
    raise InputError(f"{path} {found}; it needs a header row with the columns {wanted}.")


def _readings(path: FilePath) -> Iterator[tuple[_Lines, str, bool]]:
    """Each sheet of a workbook, or a text split by each separator in turn; and whether its letters are certain."""
    start = read_start(existing(path), 4)
    if start == _OLD_WORKBOOK:
        raise InputError(f"{path} is an .xls or encrypted workbook; save it as .xlsx without a password, or as CSV.")
    if start == _ZIP:
        from priorseg.io.workbooks import read_sheets

        yield from ((_tidied(list(enumerate(rows, 1))), ",", True) for rows in read_sheets(path))
        return
    text, is_unicode = decoded(path)
    for separator in _SEPARATORS:
        source = io.StringIO(text.replace("\0", "").rstrip("\x1a"), newline=None)
        reader = csv.reader(source, delimiter=separator, skipinitialspace=True)
        try:
            lines = [(reader.line_num, row) for row in reader]
        except csv.Error as error:
            raise InputError(f"{path}, line {reader.line_num}, is not CSV; look for an unclosed quote.") from error
        yield _tidied(lines), separator, is_unicode


def _tidied(lines: _Lines) -> _Lines:
    def tidy(cell: str) -> str:
        cell = cell.replace("\N{NO-BREAK SPACE}", " ")
        cell = re.sub("[\ufeff\u200b\u200e\u202a\u202c]", "", cell).strip()  # unseen, and pasted along with paths
        return unicodedata.normalize("NFC", re.sub(r'^="(.*)"$', r"\1", cell))  # how Excel is made to keep zeros

    lines = [(number, list(map(tidy, cells))) for number, cells in lines]
    return [(number, cells) for number, cells in lines if any(cells) and not cells[0].startswith("```")]


def _column_names(cells: list[str], needed: set[str], optional: set[str]) -> list[str]:
    """The wanted name that each cell spells, or "". Singular and plural are alike, unless the table has both."""

    def bare(name: str) -> str:
        return re.sub(r"[\W_]", "", re.sub(r"[(\[ _]mm[)\]]?$", "", name.casefold()))

    written = list(map(bare, cells))
    wanted = {bare(name): name for name in needed | optional}
    for spelling, name in list(wanted.items()):
        # Beside a scan, `label` may as well be its diagnosis.
        if spelling not in written and len(name) > 2 and (name != "labels" or name in needed):
            wanted.setdefault(spelling[:-1] if spelling.endswith("s") else f"{spelling}s", name)
    return [wanted.get(spelling, "") for spelling in written]


def _rows(path: FilePath, names: list[str], written: list[str], lines: _Lines, separator: str) -> list[Row]:
    for name in filter(None, names):
        if names.count(name) > 1:
            raise InputError(f"{path} has two columns named {name}; remove or rename one.")
    while len(lines) > 1 and _is_total(lines[-1][1]):
        lines = lines[:-1]
    # Between commas, a quoted 1,2 may be a list, unless the columns that we know have decimal commas too.
    ours = (cell for _, cells in lines for name, cell in zip(names, cells, strict=False) if name not in ("", "id"))
    commas = separator != "," or any(map(WITH_COMMA.fullmatch, ours))
    rows = []
    for number, cells in lines:
        place = f"{path}, line {number}"
        if any(cells[len(names) :]):
            raise InputError(f"{place} has more cells than the header; put quotes round any that holds the separator.")
        known = {name: cell for name, cell in zip(names, cells, strict=False) if cell and name}
        if "id" in known:
            known["id"] = as_in_a_workbook(known["id"])  # 1,2 stays as it is
        row = Row(place, {name: c for name, c in known.items() if name == "id" or c.casefold() not in _NOTHING})
        if any("\n" in cell for cell in row.cells.values()):
            raise InputError(f"{place} has a line break inside a cell; remove it, or close the quote before it.")
        if row.cells:
            others = zip(written, names, [*cells, *[""] * len(names)], strict=False)
            kept = {
                title: as_in_a_workbook(cell, decimal_commas=commas) * (cell.casefold() not in _NOTHING)
                for title, name, cell in others
                if title and not name
            }
            rows.append(replace(row, others=kept))
    return rows


def _is_total(cells: list[str]) -> bool:
    first, *rest = filter(None, cells)
    return bool(_TOTAL.fullmatch(first)) and not any(letter.isalpha() for cell in rest for letter in cell)
