"""The labelled volumes of a case table."""

import csv
from dataclasses import dataclass
from pathlib import Path

import SimpleITK as sitk


@dataclass(frozen=True)
class Case:
    image: sitk.Image
    labels: sitk.Image
    table: Path
    row: dict


def read_cases(table, count=None):
    with table.open(newline="") as file:
        rows = list(csv.DictReader(file))[:count]
    return [
        Case(*(sitk.ReadImage(table.parent / row[name]) for name in ("image", "labels")), table, row) for row in rows
    ]
