"""The Course tab's two tables."""

import math
from html import escape
from typing import Any

import qt

from priorseg.gui.parts import fill_table
from priorseg.mrml.courses import figures_of
from priorseg.mrml.results import is_accepted
from priorseg.mrml.scene import Node, linked
from priorseg.mrml.segments import segment_sizes, segments_of

_DOUBT = "#d9531e"


def show_structures(table: Any, result: Node) -> None:
    figures, sizes = (figures_of(result), dict(segment_sizes(result))) if result else ({}, {})
    has_dose, accepted = bool(linked(result, "dose")), bool(result) and is_accepted(result)
    rows = []
    for name, one in figures.items():
        numbers = [sizes[name], one["shift"] and math.hypot(*one["shift"]), *[one["mean"], one["d95"]] * has_dose]
        status = "accepted" if accepted else one["status"]
        rows.append([name, status, *("" if number is None else f"{number:.1f}" for number in numbers)])
    fill_table(table, ["Structure", "Status", "ml", "Shift", *["Mean", "D95"] * has_dose], rows)
    colours = {one.GetName(): one.GetColor() for one in segments_of(result).values()} if result else {}
    for row, (name, one) in enumerate(figures.items()):
        table.item(row, 0).setData(qt.Qt.DecorationRole, qt.QColor.fromRgbF(*colours[name]))
        table.item(row, 1).setToolTip(escape(one["words"]))
        if rows[row][1] in ("review", "failed"):
            table.item(row, 1).setForeground(qt.QBrush(qt.QColor(_DOUBT)))


def show_scores(table: Any, scores: Node) -> None:
    table.visible = scores is not None
    if scores is not None:
        columns = range(scores.GetNumberOfColumns())
        rows = [[scores.GetCellText(row, column) for column in columns] for row in range(scores.GetNumberOfRows())]
        fill_table(table, [scores.GetColumnName(column) for column in columns], rows)
