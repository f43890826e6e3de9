"""Result folders. `result.json` is written last, since it marks a result as whole."""

import copy
import platform
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, get_args

import numpy as np
import PIL.Image
import scipy
import SimpleITK as sitk

from priorseg.core.conversion import labels_on
from priorseg.core.deformation import Deformation
from priorseg.core.errors import InputError
from priorseg.core.grid import Grid
from priorseg.core.result import Result, Review, Status, Verdict
from priorseg.core.structures import Structures
from priorseg.core.transforms import from_forward_transform
from priorseg.core.types import FilePath
from priorseg.core.version import __version__
from priorseg.io.images import read_image, read_transform
from priorseg.io.modelfile import FORMAT_VERSION, in_order, named
from priorseg.io.writing import optional, save_picture, write_json

RESULT_FILE, OVERLAY_FILE = "result.json", "overlay.png"
VERDICT_ENTRIES = ("status", "reasons", "remarks")
_REVIEW = ("reader", "accepted", "note", "time")
_COMMON = (*VERDICT_ENTRIES, "seconds", "review", "settings", "versions")


class NotSaved(InputError):
    """A loaded result was asked for something that its folder did not hold."""


def write_result(result: Result, folder: FilePath, picture: str = OVERLAY_FILE) -> None:
    """Write the overlay and `result.json`. Call it after a result's other files."""
    remarks = list(result.remarks)
    with optional(picture, remarks):
        save_picture(result.overlay(), Path(folder) / picture)
    verdict = replace(result.verdict, remarks=tuple(remarks))
    entries = dict(result.measures)
    if result.review:
        entries["review"] = named(result.review, _REVIEW)
    write_summary(folder, verdict, result.seconds, entries | {"settings": result.settings})


def write_summary(folder: FilePath, verdict: Verdict, seconds: float, entries: Mapping[str, Any]) -> None:
    versions = {
        "priorseg": __version__,
        "format": FORMAT_VERSION,
        "python": platform.python_version(),
        "numpy": np.__version__,
        "scipy": scipy.__version__,
        "SimpleITK": sitk.Version.VersionString(),
    }
    content = {**named(verdict, VERDICT_ENTRIES), "seconds": round(seconds, 4), **entries, "versions": versions}
    write_json(content, Path(folder) / RESULT_FILE)


def verdict_from(entries: Mapping[str, Any]) -> Verdict:
    """From a file's VERDICT_ENTRIES. Format 1 kept remarks among the reasons."""
    reasons, remarks = tuple(entries["reasons"]), tuple(entries.get("remarks", ()))
    if entries["status"] not in get_args(Status.__value__) or not all(
        isinstance(one, str) for one in reasons + remarks
    ):
        raise ValueError("it is no verdict")
    return (
        Verdict("ok", (), reasons + remarks)
        if entries["status"] == "ok"
        else Verdict(entries["status"], reasons, remarks)
    )


def common_fields(folder: Path, summary: Mapping[str, Any], picture: str = OVERLAY_FILE) -> dict[str, Any]:
    """Undo `write_result`: the arguments that every Result takes, from the content of its `result.json`."""
    review = summary.get("review")
    return {
        "verdict": verdict_from(summary),
        "seconds": float(summary["seconds"]),
        "settings": dict(summary["settings"]),
        "measured": {name: value for name, value in summary.items() if name not in _COMMON},
        "overlay": saved(folder / picture, read_picture),
        "review": review and Review(*in_order(review, _REVIEW)),
    }


def saved(path: Path, read: Callable[[Path], Any]) -> Callable[[], Any]:
    """What gives a loaded result the content that a file has now. An earlier format may not have had that file."""
    if path.exists():
        return partial(copy.copy, read(path))
    return partial(not_saved, f"{path} is missing; run the job again to get it.")


def not_saved(message: str) -> Any:
    raise NotSaved(message)


def read_picture(path: Path) -> PIL.Image.Image:
    with PIL.Image.open(path) as picture:
        return picture.copy()


def read_named_labels(path: Path, names: Mapping[int, str]) -> Structures:
    """A result's label image as it now stands, which a person may have corrected."""
    labels = read_image(path)
    grid = Grid.of(labels)
    return Structures.from_labels(labels_on(grid, labels, str(path)), grid, names)


def read_deformation(path: Path) -> Deformation:
    return from_forward_transform(read_transform(path))
