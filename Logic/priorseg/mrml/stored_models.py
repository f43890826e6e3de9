"""Trained models as nodes, so that they are saved with the scene and appear in selectors.

MRML has no node for a file of bytes, so a text node holds the model file in base 64.
"""

import base64
import binascii
import tempfile
from functools import lru_cache
from os import PathLike
from pathlib import Path
from typing import Any

import slicer

from priorseg.core.errors import InputError
from priorseg.core.files import atomic
from priorseg.core.progress import Progress
from priorseg.core.types import FilePath
from priorseg.models import load_model
from priorseg.mrml.running import compute
from priorseg.mrml.scene import Node

MODEL_KIND = "PriorSeg.ModelKind"
_KINDS = {"Atlas": "atlas", "SkeletonModel": "skeleton", "OrganModel": "organ"}


def encoded(model: Any) -> str:
    with tempfile.TemporaryDirectory() as folder:
        model.save(Path(folder, "model.priorseg"))
        return base64.b64encode(Path(folder, "model.priorseg").read_bytes()).decode()


def store_model(model: Any, name: str, progress: Progress | None = None) -> Node:
    """A new node that holds the model."""
    text = compute(lambda _: encoded(model), progress)
    node = slicer.vtkMRMLTextNode()
    node.SetName(slicer.mrmlScene.GenerateUniqueName(name))
    # Selectors filter on the attribute when the node arrives.
    node.SetAttribute(MODEL_KIND, _KINDS[type(model).__name__])
    node.SetForceCreateStorageNode(node.CreateStorageNodeAlways)
    node.SetText(text)
    return slicer.mrmlScene.AddNode(node)


def load_model_node(path: FilePath, kind: str, progress: Progress | None = None) -> Node:
    return store_model(model_from(path, kind, progress), Path(path).stem, progress)


def save_model_node(node: Node, path: FilePath) -> None:
    with atomic(path) as temporary:
        temporary.write_bytes(base64.b64decode(node.GetText()))


def model_from(source: Any, kind: str, progress: Progress | None = None) -> Any:
    """The model of this kind that `source` is, or that it holds as a node or as a file's path."""
    if isinstance(source, str | PathLike):
        return compute(lambda _: load_model(source, kind), progress)
    if _KINDS.get(type(source).__name__) == kind:
        return source
    if not (isinstance(source, slicer.vtkMRMLTextNode) and source.GetAttribute(MODEL_KIND) == kind):
        raise InputError(f"This job needs a model of kind '{kind}', its node or its file; train or load one.")
    text, name = source.GetText(), source.GetName()
    try:
        return compute(lambda _: _decoded(text), progress)
    except (InputError, binascii.Error) as error:
        raise InputError(f"The model '{name}' in this scene is damaged or too new; load its file again.") from error


@lru_cache(maxsize=4)
def _decoded(text: str) -> Any:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "model.priorseg").write_bytes(base64.b64decode(text))
        return load_model(Path(folder, "model.priorseg"))
