"""A table widget that shows rows by key, and rewrites only those that changed."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import qt

from priorseg.gui.parts import style_table


class RowList[Key]:
    """`clicked(key)` is called when the user selects a row."""

    def __init__(self, table: Any, titles: Sequence[str], stretched: str, clicked: Callable[[Key], None]) -> None:
        self._table, self._stretched = table, titles.index(stretched)
        self._cells: list[Sequence[str]] = []
        self.keys: list[Key] = []
        style_table(table, titles, stretched)
        table.horizontalHeader().setResizeContentsPrecision(0)  # by the visible rows, of a list of thousands
        table.selectionMode = qt.QAbstractItemView.SingleSelection
        table.itemSelectionChanged.connect(lambda: self._report(clicked))

    def _report(self, clicked: Callable[[Key], None]) -> None:
        for index in self._table.selectionModel().selectedRows():
            clicked(self.keys[index.row()])

    def show(self, rows: Mapping[Key, Sequence[str]], chosen: Key | None) -> None:
        table, cells = self._table, list(rows.values())
        table.blockSignals(True)
        table.rowCount = len(cells)
        changed = [at for at, row in enumerate(cells) if self._cells[at : at + 1] != [row]]
        table.model().blockSignals(True)  # or the columns are measured again for each cell
        for at in changed:
            for column, text in enumerate(cells[at]):
                table.setItem(at, column, qt.QTableWidgetItem(text))
        table.model().blockSignals(False)
        if changed:
            table.horizontalHeader().setSectionResizeMode(self._stretched, qt.QHeaderView.Stretch)  # it measures all
            table.viewport().update()
        self._cells, self.keys = cells, list(rows)
        if chosen is None or chosen not in rows:
            table.clearSelection()
        elif [index.row() for index in table.selectionModel().selectedRows()] != [self.keys.index(chosen)]:
            table.selectRow(self.keys.index(chosen))
        table.blockSignals(False)

    def beside(self, key: Key | None, step: int) -> Key | None:
        """The key of the row `step` below that of `key`, or None beyond the ends. Without such a row, the first."""
        at = self.keys.index(key) + step if key is not None and key in self.keys else 0
        return self.keys[at] if 0 <= at < len(self.keys) else None
