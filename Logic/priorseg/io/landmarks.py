"""The two landmarks that start an organ's search, from Slicer's markups files or a table."""

import csv
import json
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from priorseg.core.errors import InputError
from priorseg.core.types import Array, FilePath
from priorseg.io.files import damage_reported
from priorseg.io.tables import read_table
from priorseg.io.text import decoded

_TO_LPS = {"LPS": np.array([1.0, 1, 1]), "RAS": np.array([-1.0, -1, 1])}
_TABLE_AXES = {("l", "p", "s"): "LPS", ("r", "a", "s"): "RAS", ("x", "y", "z"): "LPS"}
_MILLIMETRES = {"mm": 1.0, "um": 0.001}
_LEAST_DISTANCE = 1.0  # mm
_REMEDY = "save it again from Slicer."


def read_landmarks(path: FilePath) -> Array:
    """(2, 3): base, then apex, in LPS millimetres, from a `.mrk.json`, `.fcsv` or CSV file.

    >>> priorseg.read_landmarks("points.csv").shape
    (2, 3)
    """
    reader = {".json": _read_markups, ".fcsv": _read_fcsv}.get(Path(path).suffix.lower(), _read_rows)
    with damage_reported(f"{path} is not a file of points; {_REMEDY}"):
        try:
            points = reader(path)
        except json.JSONDecodeError as error:
            raise InputError(f"{path} is cut short or not JSON at line {error.lineno}; {_REMEDY}") from error
        return base_and_apex([point for _, point in points], [name for name, _ in points], str(path))


def base_and_apex(points: ArrayLike, names: Sequence[str], source: str) -> Array:
    """(2, 3): those of `points` (n, 3) whose names say base and apex; of two unnamed points, the first is the base."""
    places = np.array(points, float).reshape(len(names), 3)
    bases, apexes = ([i for i, name in enumerate(names) if end in name.casefold()] for end in ("base", "apex"))
    if len(bases) == len(apexes) == 1 and bases != apexes:
        places = places[bases + apexes]
    elif len(places) != 2:
        raise InputError(f"{source} holds {len(places)} point(s); it needs two, or two named 'base' and 'apex'.")
    elif bases == [1] or apexes == [0]:
        places = places[::-1]
    if not np.isfinite(places).all():
        raise InputError(f"{source} has a coordinate that is not a number; place the point again.")
    if np.linalg.norm(places[0] - places[1]) < _LEAST_DISTANCE:
        raise InputError(f"{source} has base and apex at the same place; put one at each end of the organ.")
    return places


def _read_markups(path: FilePath) -> list[tuple[str, Array]]:
    points = []
    for markup in json.loads(decoded(path).content)["markups"]:
        units = markup.get("coordinateUnits", "mm")  # a name, or a code with its scheme and meaning
        scale = _MILLIMETRES[units if isinstance(units, str) else units[0]]
        to_lps = scale * _TO_LPS[markup.get("coordinateSystem", "LPS").strip().upper()]
        for point in markup.get("controlPoints", []):
            if point.get("positionStatus", "defined") == "defined":
                points.append((str(point.get("label") or ""), to_lps * np.array(point["position"], float).reshape(3)))
    return points


def _read_fcsv(path: FilePath) -> list[tuple[str, Array]]:
    text = decoded(path).content
    stated = re.search(r"CoordinateSystem\s*=\s*(\w+)", text, re.IGNORECASE)
    system = stated[1].upper() if stated else "RAS"  # older files say 0 for RAS and 1 for LPS, or nothing
    to_lps = _TO_LPS[{"0": "RAS", "1": "LPS"}.get(system, system)]
    rows = csv.reader(line for line in text.splitlines() if line.strip(", ") and not line.lstrip('" ').startswith("#"))
    return [(row[11] if len(row) > 11 else row[0], to_lps * np.array(row[1:4], float).reshape(3)) for row in rows]


def _read_rows(path: FilePath) -> list[tuple[str, Array]]:
    points = []
    for row in read_table(path, list(_TABLE_AXES), optional=("label", "name", "id", "defined")):
        if not re.fullmatch(r"(?i)0([.,]0*)?|false", row.cells.get("defined", "")):
            axes = max(_TABLE_AXES, key=lambda columns: len(row.cells.keys() & columns))
            name = row.cells.get("label") or row.cells.get("name") or row.cells.get("id", "")
            points.append((name, _TO_LPS[_TABLE_AXES[axes]] * [row.number(axis) for axis in axes]))
    return points
