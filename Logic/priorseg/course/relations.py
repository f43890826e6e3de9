"""What holds in the plan holds on every day: structures that lie apart, that lie within others, and that hold gas."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np
from scipy import ndimage

from priorseg.core.image import Image
from priorseg.core.structures import Structure, Structures
from priorseg.course.carrying import Way, carried, united
from priorseg.course.roles import Role

_FIRMEST_FIRST: tuple[Role, ...] = ("bone", "organ", "tissue", "margin", "device")
_GAS = -450.0  # HU from the tissue about it
_LEAST_GAS, _MOST_GAS = 0.005, 0.6  # of a hollow organ; a lung has more
_LARGEST_HOLLOW = 1.5e6  # mm³
_MOST_OF_POCKET = 0.3
_MOST_MISSED = 0.02  # of its volume: the gas and wall that the plan's own outline may leave out
_REACH, _WALL = 25.0, 2.0  # mm


@dataclass(frozen=True)
class Relations:
    """By place in the set. In each pair `apart` the first is the firmer; in each pair `nested` it is the inner."""

    apart: list[tuple[int, int]]
    nested: list[tuple[int, int]]
    hollow: list[int]

    @classmethod
    def of(cls, planned: Structures, roles: Mapping[str, Role], plan: Image) -> "Relations":
        members = planned.members
        firmness = [(_FIRMEST_FIRST.index(roles[one.name]), one.voxels) for one in members]
        apart, nested = [], []
        for pair in combinations((n for n, one in enumerate(members) if one.voxels and roles[one.name] != "device"), 2):
            inner, outer = sorted(pair, key=lambda n: members[n].voxels)
            firmer, softer = sorted(pair, key=firmness.__getitem__)
            common = members[inner].overlap(members[outer])
            if common == members[inner].voxels and roles[members[outer].name] != "bone":
                nested.append((inner, outer))
            elif not common and roles[members[softer].name] != "margin":  # a margin may well come to cover an organ
                apart.append((firmer, softer))
        nested.sort(key=lambda pair: members[pair[1]].voxels)
        soft = (n for n, one in enumerate(members) if roles[one.name] in ("organ", "tissue"))
        return cls(apart, nested, [n for n in soft if _is_hollow(members[n], planned, plan)])

    def restored(self, found: Structures, scan: Image) -> Structures:
        members = list(found)
        for place in self.hollow if scan.kind != "other" else ():
            members[place] = _with_its_gas(members[place], scan)
        for inner, outer in self.nested:
            if members[inner].overlap(members[outer]) < members[inner].voxels:
                members[outer] = united([members[outer], members[inner]])
        for firmer, softer in self.apart:
            if members[firmer].overlap(own := members[softer]):
                members[softer] = replace(own, inside=own.inside & ~members[firmer].within(own.box))
        return Structures(found.grid, tuple(members))


def _is_hollow(structure: Structure, planned: Structures, plan: Image) -> bool:
    """Whether it holds gas, and was drawn around that gas."""
    volume = structure.voxels * planned.grid.voxel_volume
    if plan.kind == "other" or structure.type not in ("", "ORGAN") or not 0 < volume < _LARGEST_HOLLOW:
        return False
    if not _LEAST_GAS < np.mean(plan.at(structure.points(planned.grid, 5000))[0] < _GAS) < _MOST_GAS:
        return False
    drawn = carried(structure, planned.grid, Way.rigid(np.eye(4)), plan.grid)
    return _with_its_gas(drawn, plan).voxels < (1 + _MOST_MISSED) * drawn.voxels


def _with_its_gas(structure: Structure, scan: Image) -> Structure:
    """A wall surrounds gas, so in each slice a pocket that lies largely within a hollow organ lies wholly within it."""
    if not structure.voxels:
        return structure
    spacing = scan.grid.spacing
    in_plane = np.arange(3) != scan.grid.lengthwise
    box = structure.box_with(_REACH / spacing * in_plane, scan.grid)
    inside, values = structure.within(box), scan.values[box]
    neighbours = np.pad(np.ones(np.where(in_plane, 3, 1).tolist(), bool), [(int(not flat),) * 2 for flat in in_plane])
    pockets, count = ndimage.label(values < np.percentile(values[inside], 70) + _GAS, neighbours)
    held = np.bincount(pockets[inside], minlength=count + 1) / np.maximum(np.bincount(pockets.ravel()), 1)
    is_own = (held > _MOST_OF_POCKET) & (held < 1)
    is_own[0] = False
    for axis in np.flatnonzero(in_plane):  # the air about the patient, or a lung
        is_own[pockets.take([0, -1], axis)] = False
    walled = ndimage.maximum_filter(is_own[pockets], 1 + 2 * np.rint(_WALL / spacing).astype(int) * in_plane)
    return structure.with_voxels(box, inside | walled)
