"""How each structure of a plan moves."""

import re
from typing import Literal

import numpy as np
from scipy import ndimage

from priorseg.core.image import Image
from priorseg.core.structures import Structure, Structures

type Role = Literal["organ", "bone", "margin", "device", "tissue"]
"""An organ is placed by its m-rep, and a bone rigidly. A margin follows its target, and a device the skeleton. Any
other structure goes where its tissue goes."""

_MARGIN_NAME = re.compile(r"(?<![a-z])(ptv|prv)", re.IGNORECASE)
_DEVICES = ("SUPPORT", "FIXATION")
_NO_ORGANS = ("EXTERNAL", "CONTROL", "DOSE_REGION", "BOLUS", "MARKER", "TREATED_VOLUME", "IRRAD_VOLUME")
_TARGETS = ("CTV", "GTV")
_HELD = 0.9  # of a target, inside its margin
_BONE_MEDIAN, _CORTEX, _BONE_SPREAD = 120.0, 300.0, 240.0  # HU; contrast agent is as bright, but even
_LARGEST_BONE = 600e3  # mm³; more is a skeleton, which has joints
_SMALLEST_ORGAN, _LARGEST_ORGAN = 2e3, 2e6  # mm³
_SOLID = 0.97  # of an organ's voxels: its largest piece, and that piece with its holes filled


def plain_roles(planned: Structures, plan: Image) -> dict[str, Role]:
    """By name. "organ" is still a candidate here: its m-rep must fit, and it must not repeat another."""
    return {one.name: _role(one, planned, plan) for one in planned}


def target_of(margin: Structure, planned: Structures) -> Structure | None:
    """The largest structure that a margin holds; a CTV or GTV before any other."""
    held = [
        one
        for one in planned
        if not _is_margin(one) and 0 < one.voxels <= margin.voxels and margin.overlap(one) >= _HELD * one.voxels
    ]
    return max(held, key=lambda one: (one.type in _TARGETS, one.voxels), default=None)


def _is_margin(structure: Structure) -> bool:
    return structure.type == "PTV" or bool(_MARGIN_NAME.search(structure.name))


def _role(structure: Structure, planned: Structures, plan: Image) -> Role:
    volume = structure.voxels * planned.grid.voxel_volume
    if structure.type in _DEVICES:
        return "device"
    if structure.type in _NO_ORGANS or not volume:
        return "tissue"
    if _is_margin(structure):
        return "margin" if target_of(structure, planned) else "tissue"
    if plan.kind != "other" and volume < _LARGEST_ORGAN:
        low, median, high = np.percentile(plan.values[structure.box][structure.inside], [10, 50, 90])
        if median > _BONE_MEDIAN and high > _CORTEX and high - low > _BONE_SPREAD:
            return "bone" if volume < _LARGEST_BONE else "tissue"
    return "organ" if _SMALLEST_ORGAN < volume < _LARGEST_ORGAN and _is_solid(structure) else "tissue"


def _is_solid(structure: Structure) -> bool:
    pieces = ndimage.label(structure.inside, np.ones((3, 3, 3)))[0]
    filled = sum(np.count_nonzero(ndimage.binary_fill_holes(plane)) for plane in structure.inside)
    return bool(np.bincount(pieces[structure.inside]).max() >= _SOLID * filled)
