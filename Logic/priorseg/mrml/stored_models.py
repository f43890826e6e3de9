"""Trained models as nodes, so that they are saved with the scene and appear in selectors.

MRML has no node for a file of bytes, so a text node holds the model file in base 64.
"""

import base64
import binascii
from functools import lru_cache
from os import PathLike
from pathlib import Path
from typing import Any

import slicer

from priorseg.core.errors import InputError
from priorseg.core.progress import Progress
from priorseg.core.types import FilePath
from priorseg.io.modelfile import Model, packed
from priorseg.io.writing import atomic
from priorseg.loading import load_model
from priorseg.mrml.running import compute
from priorseg.mrml.scene import Node

MODEL_KIND = "PriorSeg.ModelKind"
DEFORMABLE = "PriorSeg.HasDeformationModel"


def encoded(model: Model) -> str:
    return base64.b64encode(packed(model.to_stored())).decode()


def store_model(model: Any, name: str, progress: Progress | None = None) -> Node:
    """A new node that holds the model."""
    text = compute(lambda _: encoded(model), progress)
    node = slicer.vtkMRMLTextNode()
    node.SetName(slicer.mrmlScene.GenerateUniqueName(name))
    # Selectors filter on the attribute when the node arrives.
    node.SetAttribute(MODEL_KIND, model.kind)
    if hasattr(model, "sdm"):
        node.SetAttribute(DEFORMABLE, "1")
    node.SetForceCreateStorageNode(node.CreateStorageNodeAlways)
    node.SetText(text)
    return slicer.mrmlScene.AddNode(node)


def replace_model(node: Node, text: str) -> None:
    """Give a model's node another `encoded` model, and free the old one, which for a long course is large."""
    node.SetText(text)
    _decoded.cache_clear()


def load_model_node(path: FilePath, kind: str, progress: Progress | None = None) -> Node:
    return store_model(model_from(path, kind, progress), Path(path).stem, progress)


def save_model_node(node: Node, path: FilePath) -> None:
    with atomic(path) as temporary:
        temporary.write_bytes(base64.b64decode(node.GetText()))


def is_model_node(source: Any) -> bool:
    return isinstance(source, slicer.vtkMRMLTextNode) and bool(source.GetAttribute(MODEL_KIND))


def model_from(source: Any, kind: str | None, progress: Progress | None = None) -> Any:
    """The model of this kind, or of any, that `source` is, or that it holds as a node or as a file's path."""
    if isinstance(source, str | PathLike):
        return compute(lambda _: load_model(source, kind), progress)
    given = (
        source.GetAttribute(MODEL_KIND) if is_model_node(source) else source.kind if isinstance(source, Model) else None
    )
    if given is None or kind not in (None, given):
        wanted = f"a model of kind '{kind}'" if kind else "a model"
        raise InputError(f"This job needs {wanted}, its node or its file; train or load one.")
    if not is_model_node(source):
        return source
    text, name = source.GetText(), source.GetName()
    try:
        return compute(lambda _: _decoded(text), progress)
    except (InputError, binascii.Error) as error:
        raise InputError(f"The model '{name}' in this scene is damaged or too new; load its file again.") from error


@lru_cache(maxsize=4)
def _decoded(text: str) -> Any:
    return load_model(base64.b64decode(text))
