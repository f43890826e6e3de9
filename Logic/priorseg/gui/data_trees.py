"""Emptying Slicer's data trees while nobody can see them.

A tree has two buttons for every segment, and makes them all again at each change, even when it is hidden. With 70
segments to a bone scan, each patient would slow the next. Filters do it, as a tree without a scene can crash Slicer.
"""

from collections.abc import Iterator
from functools import cache
from typing import Any

import slicer
import vtk

_MODULES = ("Data", "DICOM")
_ANY_NODE, _ANY_FOLDER = "vtkMRMLNode", "Level"


def empty_hidden_trees() -> None:
    """Each is filled again when its module is next opened."""
    for tree in _trees(shown=False):
        _watch_modules()
        if not _is_emptied(tree):
            rows = tree.sortFilterProxyModel()
            rows.excludeItemAttributeNamesFilter = [*rows.excludeItemAttributeNamesFilter, _ANY_FOLDER]
            rows.hideChildNodeTypes = [*rows.hideChildNodeTypes, _ANY_NODE]


@cache
def _watch_modules() -> None:
    slicer.util.moduleSelector().moduleSelected.connect(_fill_shown_trees)


def _fill_shown_trees(module: str) -> None:
    for tree in filter(_is_emptied, _trees(shown=True) if module in _MODULES else ()):
        rows = tree.sortFilterProxyModel()
        rows.hideChildNodeTypes = [one for one in rows.hideChildNodeTypes if one != _ANY_NODE]
        rows.excludeItemAttributeNamesFilter = [n for n in rows.excludeItemAttributeNamesFilter if n != _ANY_FOLDER]
        hierarchy, items = slicer.mrmlScene.GetSubjectHierarchyNode(), vtk.vtkIdList()
        hierarchy.GetItemChildren(hierarchy.GetSceneItemID(), items, True)
        for item in map(items.GetId, range(items.GetNumberOfIds())):
            if hierarchy.GetNumberOfItemChildren(item) and hierarchy.GetItemExpanded(item):
                tree.expandItem(item)


def _is_emptied(tree: Any) -> bool:
    return _ANY_NODE in tree.sortFilterProxyModel().hideChildNodeTypes


def _trees(*, shown: bool) -> Iterator[Any]:
    """Asking a module for its panel would build it."""
    for panel in slicer.app.allWidgets():
        is_listed = panel.inherits("qSlicerAbstractModuleWidget") and panel.module() and panel.module().name in _MODULES
        if is_listed and panel.visible == shown:
            yield from panel.findChildren("qMRMLSubjectHierarchyTreeView")
