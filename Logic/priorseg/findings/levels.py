"""How bright each bone would be in this patient if it were healthy, judged from the parts that still are.

Hot spots stand out from their surroundings. Disease that fills a bone, or the whole trunk, has no such surroundings.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from scipy import ndimage

from priorseg.bonescan.atlas_space import LABEL_GRID
from priorseg.bonescan.fitted_view import FittedView
from priorseg.bonescan.model import SkeletonModel
from priorseg.bonescan.scan import VIEWS
from priorseg.core.sampling import resize, sample_linear, smooth
from priorseg.core.types import Array
from priorseg.findings.normal import COARSE, NormalUptake

MARROW = (
    "skull", "face", "cervical spine", "thoracic spine", "lumbar spine", "sacrum", "sternum", "clavicle", "scapula",
    "ribs", "humerus", "ilium", "ischium and pubis", "proximal femur", "femoral shaft",
)  # fmt: skip
"""The bones that metastases fill. The skull's vault is often bright in health, so what lies below it is apart."""
_SOFT = ("kidneys", "abdomen", "thighs")
ZONES = (*MARROW, "forearm", "distal femur", "lower leg", *_SOFT)
_VAULT = 0.5  # of the skull's height
_FLOOR = 0.1  # tissue levels
_BLANKED = 0.5  # of the faintest level shown
_SMALLEST_ZONE = 10  # elements of COARSE
_HEALTHY, _RAISED, _COLD, _HOT = 0.18, 0.3, 0.4, 0.7  # in the logarithm
_BELIEVED = (-0.4, 0.35, 0.9), (-0.4, 0.35, 0)  # soft tissue's departure from what the limbs say, and how much counts
_LEAST_SPREAD = 0.04
_ANY_GAIN = np.kron(np.eye(2), np.ones((len(ZONES),) * 2))  # the covariance of each view's arbitrary gain
_TRUNK, _BODY = np.s_[:, 36:150], -0.3  # of COARSE; in the logarithm


def ratios(views: dict[str, FittedView], normal: NormalUptake) -> Array:
    """(2, *COARSE): the logarithm of uptake over its normal mean; NaN where it was not scanned."""
    return log_uptake(views) - usual(normal)


def contrast(views: dict[str, FittedView], normal: NormalUptake) -> float:
    """The power of normal uptake that the trunk's is most like: about 1 in counts, and a picture's gamma otherwise."""
    own, mean = log_uptake(views)[_TRUNK], usual(normal)[_TRUNK]
    body = (mean > _BODY) & ~np.isnan(own)
    return float(np.polyfit(mean[body], own[body], 1)[0]) if body.sum() > _SMALLEST_ZONE else 1.0


def log_uptake(views: dict[str, FittedView]) -> Array:
    found = np.full((2, *COARSE), np.nan, np.float32)
    for name, view in views.items():
        pixels, index = view.pixels_of(COARSE), VIEWS.index(name)
        # Exports blank the lowest counts, which would make soft tissue and thin bones seem fainter than they are.
        shown = view.uptake[view.uptake > 0]
        filled = np.maximum(view.uptake, np.float32(_BLANKED * np.quantile(shown, 0.1)))
        own = smooth(sample_linear(smooth(filled, [round(3 / view.pixel, 1)] * 2), pixels), [0.7, 0.7])
        found[index] = np.where(view.is_scanned(pixels), np.log(own), np.nan)
    return found


@lru_cache(maxsize=4)
def usual(normal: NormalUptake) -> Array:
    return np.log(resize(np.expm1(normal.mean), COARSE, 0.7) + _FLOOR)


@lru_cache(maxsize=4)
def zones(skeleton: SkeletonModel) -> Array:
    """(2, *COARSE): indices into ZONES, and -1 elsewhere."""
    rows, columns = (((np.arange(n) + 0.5) * m / n).astype(int) for n, m in zip(COARSE, LABEL_GRID.shape, strict=True))
    labels, organs = (values[..., rows[:, None], columns] for values in (skeleton.labels, skeleton.organs))
    zone_of = np.full(256, -1)
    for region in skeleton.regions:
        zone_of[region.label] = ZONES.index(region.bone) if region.bone in ZONES else -1
    found = zone_of[labels]
    head = np.flatnonzero((found == ZONES.index("skull")).any((0, 2)))
    below = head[int(_VAULT * len(head)) :]
    found[:, below] = np.where(found[:, below] == ZONES.index("skull"), ZONES.index("face"), found[:, below])
    from_bone = ndimage.distance_transform_edt(~labels.any(0) & (organs == 0))
    for name, beside, across, reach in (("abdomen", "lumbar spine", "ilium", 9), ("thighs", *["femoral shaft"] * 2, 6)):
        own_rows = (found == ZONES.index(beside)).any((0, 2))
        own_columns = (found == ZONES.index(across)).any((0, 1))
        between = np.maximum.accumulate(own_columns) & np.maximum.accumulate(own_columns[::-1])[::-1]
        found[:, own_rows[:, None] & between & (from_bone > 2) & (from_bone < reach)] = ZONES.index(name)
    found[:, organs > 0] = -1
    found[:, (organs > 1) & ~labels.any(0)] = ZONES.index("kidneys")
    return found


def in_zones(zone: Array, *names: str) -> Array:
    wanted = np.array([name in names for name in (*ZONES, None)])
    return wanted[zone]


def on_zones(values: Array, zone: Array) -> Array:
    """`values` (2, zones) as a map."""
    return np.take_along_axis(values, zone.reshape(2, -1), 1).reshape(zone.shape)


@lru_cache(maxsize=4)
def _cores(skeleton: SkeletonModel) -> list[Array]:
    """By view and zone, the flat indices of its elements. Of a bone, the half that stands out most, which is least
    mixed with soft tissue by the camera's blur."""
    mean = resize(skeleton.mean.bands, COARSE, 0.7)
    relief, zone, cores = (mean - smooth(mean, [3, 3])).reshape(2, -1), zones(skeleton).reshape(2, -1), []
    for view, index in np.ndindex(2, len(ZONES)):
        own = np.flatnonzero(zone[view] == index)
        cores.append(own if ZONES[index] in _SOFT else own[np.argsort(relief[view, own])[len(own) // 2 :]])
    return cores


def zone_levels(ratio: Array, skeleton: SkeletonModel) -> Array:
    """(2, zones): the lower quartile of `ratios`, which disease in most of a zone leaves alone. NaN if not seen."""
    levels = np.full((2, len(ZONES)), np.nan)
    for (view, index), core in zip(np.ndindex(levels.shape), _cores(skeleton), strict=True):
        own = ratio[view].take(core)
        seen = np.sort(own[~np.isnan(own)])
        if len(seen) >= max(_SMALLEST_ZONE, len(own) / 2):
            levels[view, index] = seen[len(seen) // 4]
    return levels


def of_both_views(values: Array) -> Array:
    """The mean over the first axis, or what one view has alone."""
    return (np.fmin(*values) + np.fmax(*values)) / 2


@dataclass(frozen=True, eq=False)
class NormalLevels:
    """A Gaussian over flattened `zone_levels`: how build, age and the time since injection move them together."""

    mean: Array
    covariance: Array

    @classmethod
    def train(cls, levels: Sequence[Array]) -> NormalLevels:
        """The tenth of the scans that lie farthest out are left aside, so the scans may have disease."""
        rows = np.reshape(levels, (len(levels), -1))
        rows = np.where(np.isnan(rows), np.ma.masked_invalid(rows).mean(0).filled(0), rows)
        kept = rows
        for _ in range(4):
            mean, covariance = kept.mean(0), np.cov(kept.T) + _LEAST_SPREAD**2 * np.eye(rows.shape[1])
            distances = ((rows - mean) * np.linalg.solve(covariance, (rows - mean).T).T).sum(1)
            kept = rows[distances <= np.quantile(distances, 0.9)]
        return cls(mean, covariance)

    def expected(self, levels: Array, given: Array) -> Array:
        """(2, zones): what the zones marked in `given` (zones,) say of all."""
        known = (given & ~np.isnan(levels)).ravel()
        covariance = self.covariance + _ANY_GAIN
        weights = np.linalg.solve(covariance[np.ix_(known, known)], (levels.ravel() - self.mean)[known])
        return (self.mean + covariance[:, known] @ weights).reshape(levels.shape)

    def by_soft_tissue(self, levels: Array) -> Array:
        """(2, zones): the healthy levels if no bone at all can be trusted."""
        return self.expected(levels, np.isin(ZONES, _SOFT))

    def healthy(self, levels: Array) -> Array:
        """(2, zones). From limbs and soft tissue on, bones are taken as healthy until the rest are too bright.

        A cold bone, as at a prosthesis or an amputation, is no reference either: it would make all others seem bright.
        Nor is a limb that is far brighter than the others, as the knees are once marrow disease reaches them.
        """
        marrow, soft = np.isin(ZONES, MARROW), np.isin(ZONES, _SOFT)
        limbs = ~marrow & ~soft
        for sign in (1, -1):  # the bright first, beside which the healthy would seem cold
            for limb in np.flatnonzero(limbs):
                others = limbs & (np.arange(len(ZONES)) != limb) | soft
                gaps = sign * (levels - self.expected(levels, others))[:, limb]
                limbs[limb] = not np.fmax(*gaps) > (_HOT if sign > 0 else _COLD)
        # Soft tissue fades in widespread disease, and blocked kidneys shine; only so much is believed.
        usual = self.expected(levels, limbs)
        levels = np.where(soft, usual + np.interp(levels - usual, *_BELIEVED), levels)
        given = limbs | soft
        while True:
            expected = self.expected(levels, given)
            gaps = of_both_views(levels - expected)  # disease only raises a bone, so the darkest joins first
            gaps[given | ~marrow | ~(gaps > -_COLD)] = np.inf
            if gaps.min() > _RAISED:
                return expected
            # A little of what raises it may be disease, and such steps would add up.
            levels[:, gaps.argmin()] -= max(gaps.min() - _HEALTHY, 0)
            given[gaps.argmin()] = True
