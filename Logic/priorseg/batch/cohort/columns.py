"""The day or the date among a case table's own columns."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import datetime

DAY = re.compile(r"(?i)(study|scan)?[\W_]*days?")
_DATE = re.compile(r"(?i)(scan|study|acquisition|exam)?[\W_]*date|date[\W_]*of[\W_]*(scan|study)")
_FORMS = (
    "%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%Y%m%d", "%d.%m.%Y", "%d.%m.%y", "%d-%b-%Y", "%d-%b-%y", "%d%b%Y",
    "%d %b %Y", "%d %B %Y", "%b %d, %Y", "%B %d, %Y", "%A, %B %d, %Y",
)  # fmt: skip
_EITHER_ORDER = [tuple(f"{a}{mark}{b}{mark}{year}" for mark in "/-" for year in ("%Y", "%y")) for a, b in (
    ("%d", "%m"), ("%m", "%d"),
)]  # fmt: skip


def title_of(kind: re.Pattern[str], rows: Sequence[Mapping[str, str]]) -> str:
    """The first column of this kind, or empty."""
    return next((title for row in rows for title in row if kind.fullmatch(title)), "")


def days_in(rows: Sequence[Mapping[str, str]]) -> list[int | None]:
    """Each row's `day`, or else its date as a count of days. None where it is empty or there is no telling."""
    if title := title_of(DAY, rows):
        cells = [re.fullmatch(r"([-+]?\d{1,6})([.,]0*)?", row.get(title, "")) for row in rows]
        return [int(cell[1]) if cell else None for cell in cells]
    title = title_of(_DATE, rows)
    day_first, month_first = ([_ordinal(row.get(title, ""), _FORMS + own) for row in rows] for own in _EITHER_ORDER)
    # 03/04/2024 is read as the column's other dates suggest, or not at all.
    if day_first.count(None) != month_first.count(None):
        return min(day_first, month_first, key=lambda days: days.count(None))
    return [one if one == other else None for one, other in zip(day_first, month_first, strict=True)]


def _ordinal(text: str, forms: Sequence[str]) -> int | None:
    for form in forms if text else ():
        with suppress(ValueError):
            return datetime.strptime(re.sub(r"[T ]\d\d?:.*", "", text), form).toordinal()
    return None
