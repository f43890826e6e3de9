"""Numbers as spreadsheets show them, in any country."""

import math
import re
import unicodedata
from collections.abc import Iterable

WITH_COMMA = re.compile(r"-?\d+,\d+")
_EITHER_WAY = re.compile(r"[-+]?[1-9]\d{0,2}([.,])\d{3}")  # 1.020 may be a thousand and twenty
_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}([.,' ])\d{3}(\1\d{3})*((?!\1)[.,]\d+)?")


def decimal_marks(cells: Iterable[str], separator: str) -> str:
    """Which of "." and "," start the decimals of a number such as 1.020, going by a table's other cells.

    None does if there is no telling: no other number has decimals, and some are in the hundreds.
    """
    numbers = [number for number in map(_plain, cells) if not _EITHER_WAY.fullmatch(number)]
    seen = {found[1] for number in numbers if (found := re.fullmatch(r"[-+]?[\d.,' ]*([.,])\d+", number))}
    if not seen and not any(re.fullmatch(r"[1-9]\d\d", number) for number in numbers):
        return ".,"
    return "".join(seen | ({"."} if separator == "," else set()))


def parsed_number(text: str, marks: str) -> float:
    """Raises ValueError with the rest of a sentence about `text`."""
    number = _plain(text)
    unclear = _EITHER_WAY.fullmatch(number)
    if unclear and not marks:
        raise ValueError("could have decimals or thousands; write it without the separator, or with more decimals.")
    if (grouped := _GROUPED.fullmatch(number)) and not (unclear and unclear[1] in marks):
        number = number.replace(grouped[1], "")
    try:
        value = float(number.replace(",", "."))
    except ValueError:
        value = math.nan
    if not math.isfinite(value):
        raise ValueError("is not a number; write one such as 2.4.")
    return value


def as_in_a_workbook(text: str, *, decimal_commas: bool = False) -> str:
    """A cell that is kept as text, but may be a number: 12.0, as pandas writes it, is 12, and 4,5 is 4.5."""
    if whole := re.fullmatch(r"(-?\d+)[.,]00?", text):
        return whole[1]
    has_decimal_comma = decimal_commas and WITH_COMMA.fullmatch(text) and not _EITHER_WAY.fullmatch(text)
    return text.replace(",", ".") if has_decimal_comma else text


def _plain(text: str) -> str:
    number = unicodedata.normalize("NFKC", text).lower().removesuffix("mm").strip("' ")
    return re.sub("[\N{MINUS SIGN}\N{EN DASH}]", "-", number)
