"""Adding nodes to the scene: named, filed in the data tree, and all or none."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import slicer

from priorseg.core.errors import InputError
from priorseg.io.files import is_dicom

type Node = Any
"""A vtkMRMLNode; Slicer's classes have no type stubs."""

OUTPUT = "PriorSeg.Output"
SLICE = "PriorSeg.Slice"
"""On a volume that PriorSeg read: a file of its series."""


def add_node(class_name: str, name: str) -> Node:
    scene = slicer.mrmlScene
    if scene.GetFirstNodeByName(name):  # Slicer would also number a name whose node is long gone
        name = scene.GenerateUniqueName(name)
    return scene.AddNewNodeByClass(class_name, name)


def nodes_of(class_name: str) -> list[Node]:
    return list(slicer.util.getNodesByClass(class_name))


def in_scene(node: Node) -> bool:
    return node is not None and bool(slicer.mrmlScene.IsNodePresent(node))


def file_of(node: Node) -> str | None:
    """The file that a node was last read from or written to."""
    storage = node.GetStorageNode()
    return storage.GetFullNameFromFileName() if storage and storage.GetFileName() else None


def dicom_file_of(node: Node) -> str | None:
    """A DICOM file that a volume was loaded from. The DICOM module leaves only the instances' IDs on the node."""
    instances = (node.GetAttribute("DICOM.instanceUIDs") or "").split()
    database = getattr(slicer, "dicomDatabase", None)
    listed = database.fileForInstance(instances[0]) if instances and database and database.isOpen else None
    return next((file for file in (listed, node.GetAttribute(SLICE), file_of(node)) if file and is_dicom(file)), None)


def patient_of(node: Node) -> str:
    """The patient under whom the data tree files a node, as it does what the DICOM module loads; or empty."""
    tree = slicer.mrmlScene.GetSubjectHierarchyNode()
    item = tree.GetItemByDataNode(node)
    patient = item and tree.GetItemAncestorAtLevel(item, "Patient")
    return tree.GetItemName(patient) if patient else ""


def require(node: Node, role: str, *class_names: str) -> None:
    """Refuse an argument that is not a node of one of these classes."""
    if not (isinstance(node, slicer.vtkMRMLNode) and any(map(node.IsA, class_names))):
        given = node.GetClassName() if isinstance(node, slicer.vtkMRMLNode) else type(node).__name__
        raise InputError(f"{role} must be a {' or '.join(class_names)}, not a {given}.")


def link(owner: Node, role: str, *nodes: Node) -> None:
    """Point `owner` at nodes, in a way that survives saving. Nodes deleted while the job ran are left out."""
    owner.RemoveNodeReferenceIDs(f"PriorSeg.{role}")
    for node in filter(in_scene, nodes):
        owner.AddNodeReferenceID(f"PriorSeg.{role}", node.GetID())


def all_linked(owner: Node, role: str) -> list[Node]:
    role = f"PriorSeg.{role}"
    found = (owner.GetNthNodeReference(role, n) for n in range(owner.GetNumberOfNodeReferences(role)))
    return [node for node in found if node is not None]


def linked(owner: Node, role: str) -> Node:
    """The first node that `link` named, or None."""
    return owner.GetNodeReference(f"PriorSeg.{role}") if owner else None


def links(owner: Node) -> dict[str, Node]:
    """Everything that `link` named, by role: a node, or a list where there are several."""
    roles = (owner.GetNthNodeReferenceRole(n) for n in range(owner.GetNumberOfNodeReferenceRoles()))
    names = [role.removeprefix("PriorSeg.") for role in roles if role.startswith("PriorSeg.")]
    found = {name: all_linked(owner, name) for name in names}
    return {name: nodes[0] if len(nodes) == 1 else nodes for name, nodes in found.items() if nodes}


@contextmanager
def new_outputs(folder_name: str, beside: Node = None) -> Iterator[None]:
    """File the nodes that the block adds in a folder next to `beside`; remove them again if it fails."""
    before = set(nodes_of("vtkMRMLNode"))
    tree = slicer.mrmlScene.GetSubjectHierarchyNode()
    try:
        # The application would draw its views again after each node.
        with slicer.util.RenderBlocker() if hasattr(slicer, "app") else nullcontext():
            yield
    except BaseException:
        for node in nodes_of("vtkMRMLNode"):
            if node not in before and not node.GetSingletonTag() and in_scene(node):
                slicer.mrmlScene.RemoveNode(node)
        raise
    added = [node for node in nodes_of("vtkMRMLStorableNode") if node not in before and not node.GetHideFromEditors()]
    item = tree.GetItemByDataNode(beside) if in_scene(beside) else 0
    parent = tree.GetItemParent(item) if item else tree.GetSceneItemID()
    if len(added) > 1:
        parent = tree.CreateFolderItem(parent, tree.GenerateUniqueItemName(folder_name))
        tree.SetItemExpanded(parent, False)
    for node in added:
        node.SetAttribute(OUTPUT, "1")
        tree.CreateItem(parent, node)
