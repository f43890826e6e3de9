"""A first look at one view: its polarity, its tissue level, and where the patient is."""

from dataclasses import dataclass

import numpy as np

from priorseg.core.errors import InputError
from priorseg.core.separable import resize
from priorseg.core.types import Array

_SMALLEST_SIDE = 16
_SURVEY_ELEMENTS = 256 * 64
_BODY = 0.3  # of the tissue level: scatter is fainter, shins and feet are brighter
_RECORDED = 0.01  # of the tissue level: a row or column with less lies outside the scanned field


@dataclass(frozen=True, eq=False)
class View:
    """One view as `uptake` (rows, columns): bright on black, 0 in the background, about 1 in soft tissue.

    `body` and `recorded` are [[top, bottom], [left, right]] in pixels: the patient, and the part that was scanned.
    `middle` is the body's central column, and `outline` its silhouette, 0 to 1, at low resolution.
    """

    uptake: Array
    body: Array
    recorded: Array
    middle: float
    outline: Array


def survey(values: Array, name: str) -> View:
    """Survey the view called `name`, with the head at the top of `values` (rows, columns)."""
    if values.ndim != 2 or min(values.shape) < _SMALLEST_SIDE:
        raise InputError(f"The {name} view has size {values.shape[::-1]}; give a 2D whole-body image.")
    step = max(1, round(np.sqrt(values.size / _SURVEY_ELEMENTS)))
    small = resize(values, [max(n // step, 2) for n in values.shape], 0.8)
    ranked = np.sort(small, axis=None)
    low, middle, high = ranked[(np.array([0.02, 0.5, 0.98]) * ranked.size).astype(int)]
    # Most of a scan is background or faint tissue, so the median lies near the background's end of the range.
    sign, background = (-1, high) if middle - low > high - middle else (1, low)
    small = np.maximum(sign * (small - background), 0)
    ranked = np.maximum(sign * (ranked[::sign] - background), 0)
    level = _tissue_level(ranked)
    if not level > 0:
        raise InputError(f"The {name} view is almost blank; check how it was exported.")
    values = values - background
    values *= sign / level
    small /= level
    scale = np.divide(values.shape, small.shape)[:, None]
    outline = np.minimum(small / (2 * _BODY), 1) ** 2
    inside = small > _BODY
    body = np.array([_span(inside.sum(1) >= 2, bridge=len(small) // 12), _span(inside.sum(0) >= 2, len(small))])
    recorded = np.array([_span(small.mean(axis) > _RECORDED, max(small.shape)) for axis in (1, 0)])
    recorded[0, 0] = max(body[0, 0] - len(small) // 40, 0)  # above the head, emptiness is a finding
    columns = outline.sum(0)
    middle = (columns @ (np.arange(len(columns)) + 0.5) / columns.sum()) * scale[1, 0] - 0.5
    return View(np.maximum(values, 0, out=values), body * scale - 0.5, recorded * scale - 0.5, middle, outline)


def _tissue_level(ranked: Array) -> float:
    """The median of what is brighter than a third of that median. Hot spots and empty margins barely move it."""
    level = ranked[int(0.9 * len(ranked))] or ranked[-1]
    for _ in range(5):
        level = ranked[(int(np.searchsorted(ranked, level / 3)) + len(ranked) - 1) // 2]
    return float(level)


def _span(present: Array, bridge: int) -> tuple[int, int]:
    """Start and end of the longest run of `present`, across gaps up to `bridge`; a caption or marker is left out."""
    where = np.flatnonzero(present)
    if not len(where):
        return 0, len(present)
    run = max(np.split(where, np.flatnonzero(np.diff(where) > bridge + 1) + 1), key=len)
    return int(run[0]), int(run[-1]) + 1
