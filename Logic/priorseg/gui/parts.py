"""Small Qt parts."""

import re
from collections.abc import Sequence
from typing import Any

import qt
import slicer

from priorseg.mrml.scene import Node, dicom_file_of, nodes_of


def fold_data_probe() -> None:
    """Slicer's probe takes the foot of the panel, and would push a long result's buttons out of sight."""
    if probe := slicer.util.mainWindow().findChild("ctkCollapsibleButton", "DataProbeCollapsibleWidget"):
        probe.collapsed = True


def scroll_to(widget: Any) -> None:
    """Bring a widget of the module panel into sight."""
    area = widget
    while area and not area.inherits("QScrollArea"):
        area = area.parent()
        slicer.app.sendPostedEvents(area, qt.QEvent.LayoutRequest)  # a widget that was just shown has no place yet
    if area and widget.visible:
        area.ensureWidgetVisible(widget, 0, 4)


def ask_save_path(parent: Any, title: str, name: str, ending: str) -> str | None:
    """A path with this ending. Unlike Qt's one-call dialog, this adds it before asking to overwrite."""
    dialog = qt.QFileDialog(parent, title, "", f"*{ending}")
    dialog.acceptMode = qt.QFileDialog.AcceptSave
    dialog.defaultSuffix = ending[1:]
    dialog.selectFile(re.sub(r'[\\/:*?"<>|]', "-", name) + ending)  # the DICOM module's names hold a colon
    path = dialog.selectedFiles()[0] if dialog.exec() else None
    dialog.deleteLater()
    return path


def ask_rtstruct_paths(parent: Any, volume: Node) -> tuple[str, str] | None:
    """A slice of the volume's series, and where to write its structure set."""
    title = "Choose any slice of the DICOM series that was segmented"
    series = dicom_file_of(volume) or qt.QFileDialog.getOpenFileName(parent, title)
    path = series and ask_save_path(parent, "Save the RTSTRUCT", f"{volume.GetName()} structures", ".dcm")
    return (series, path) if path else None


def fill_table(table: Any, titles: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    """A `style_table` in which every column is as wide as its text."""
    style_table(table, titles, titles[-1])
    table.horizontalHeader().setSectionResizeMode(qt.QHeaderView.ResizeToContents)
    table.rowCount = len(rows)
    for row, cells in enumerate(rows):
        for column, text in enumerate(cells):
            table.setItem(row, column, qt.QTableWidgetItem(text))


def list_texts(box: Any, texts: Sequence[str]) -> None:
    """Let a combo box list these, keeping its choice if they are the same as before."""
    if list(texts) != [box.itemText(n) for n in range(box.count)]:
        box.clear()
        box.addItems(list(texts))


def list_only(selector: Any, candidates: Sequence[Node]) -> None:
    """Hide a node selector's other nodes."""
    others = {node for kind in selector.nodeTypes for node in nodes_of(kind)} - set(candidates)
    selector.sortFilterProxyModel().hiddenNodeIDs = sorted(node.GetID() for node in others)


def style_table(table: Any, titles: Sequence[str], stretched: str | None = None) -> None:
    """Make a QTableWidget a compact list, in which one column or every one takes the spare width."""
    table.columnCount = len(titles)
    table.setHorizontalHeaderLabels(titles)
    header = table.horizontalHeader()
    header.setSectionResizeMode(qt.QHeaderView.Stretch if stretched is None else qt.QHeaderView.ResizeToContents)
    if stretched is not None:
        header.setSectionResizeMode(titles.index(stretched), qt.QHeaderView.Stretch)
    line = qt.QFontMetrics(table.font).height() + 4
    table.verticalHeader().hide()
    table.verticalHeader().minimumSectionSize = table.verticalHeader().defaultSectionSize = line
    table.selectionBehavior = qt.QAbstractItemView.SelectRows
    table.editTriggers = qt.QAbstractItemView.NoEditTriggers
    table.textElideMode = qt.Qt.ElideMiddle
    table.wordWrap = False
    table.setFixedHeight(8 * line + 8)  # the header and seven rows
