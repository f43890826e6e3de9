"""Small Qt parts."""

from pathlib import Path
from typing import Any

import qt


def ask_save_path(parent: Any, title: str, name: str, ending: str) -> str | None:
    """A path with this ending. Unlike Qt's one-call dialog, this adds it before asking to overwrite."""
    dialog = qt.QFileDialog(parent, title, "", f"*{ending}")
    dialog.acceptMode, dialog.defaultSuffix = qt.QFileDialog.AcceptSave, ending[1:]
    dialog.selectFile(Path(name + ending).name)
    path = dialog.selectedFiles()[0] if dialog.exec() else None
    dialog.deleteLater()
    return path


def style_table(table: Any, rows: int, stretched: int | None = None) -> None:
    """Make a QTableWidget a compact list, `rows` high, in which one column or every one takes the spare width."""
    header, line = table.horizontalHeader(), qt.QFontMetrics(table.font).height() + 4
    header.setSectionResizeMode(qt.QHeaderView.Stretch if stretched is None else qt.QHeaderView.ResizeToContents)
    if stretched is not None:
        header.setSectionResizeMode(stretched, qt.QHeaderView.Stretch)
    table.verticalHeader().hide()
    table.verticalHeader().minimumSectionSize = table.verticalHeader().defaultSectionSize = line
    table.selectionBehavior = qt.QAbstractItemView.SelectRows
    table.editTriggers = qt.QAbstractItemView.NoEditTriggers
    table.textElideMode, table.wordWrap = qt.Qt.ElideMiddle, False
    table.setFixedHeight((rows + 1) * line + 8)
