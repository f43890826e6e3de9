"""Refinement for one patient: following the tissue about the boundary from earlier days to today.

Patches tied to the geometry blur whatever slides along the boundary between days. Here the whole band about the
boundary is one image, which is registered, so neighbouring patches are judged jointly and their tissue may slide.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import spatial

from priorseg.core.deformation import Deformation
from priorseg.core.geometry import homogeneous, per_axis, transformed, within
from priorseg.core.grid import Grid
from priorseg.core.image import Image, Kind
from priorseg.core.sampling import resize, smooth
from priorseg.core.types import Array
from priorseg.morphon.engine import Estimate, Stage, run_schedule
from priorseg.morphon.equations import Equations
from priorseg.morphon.metric import Comparison, Metric
from priorseg.morphon.robust_difference import RobustDifference, StreakedDifference
from priorseg.morphon.spectral import GaussianProcess
from priorseg.mrep.atoms import dot
from priorseg.mrep.boundary import Surface
from priorseg.mrep.fitting import remaining_offsets
from priorseg.mrep.topology import neighbour_mean
from priorseg.organ.cases import Observation
from priorseg.organ.template import UNSEEN

# Lengths are in voxels of the band's image, which are 2 mm for organs of the pelvis.
_MARGIN = 7.5
_BAND = 5.0
_BLUR = 0.35
_DEVIATION, _LENGTH = 2.0, 12.5  # of the motion
_ASSUMED_RESEMBLANCE = 0.92  # of one patient's days, until the model has seen two
_START_ERROR = 5.0  # of each point of the boundary from which the registration starts


class _Following(NamedTuple):
    """How one kind of image is registered: metrics with their iterations, and the `noise` of the boundary found.

    `share` is what such an image counts for in the mean picture.
    """

    steps: tuple[tuple[Metric, int], ...]
    noise: float
    deviation: float = _DEVIATION
    share: float = 1.0


_FOLLOWING: dict[Kind, _Following] = {
    "ct": _Following(((RobustDifference(blur=0.9), 3), (RobustDifference(), 9)), noise=0.2),
    "cone beam": _Following(((StreakedDifference(), 16),), noise=0.4, deviation=1.7, share=0.3),
    # Without a fixed scale, one tissue does not look the same twice.
    "other": _Following(((RobustDifference(0.9, belief=0.25), 3), (RobustDifference(belief=0.25), 9)), noise=0.2),
}


@dataclass(frozen=True, eq=False)
class TissueBand:
    """Sums over the cases, each warped onto the first, whose contour has the points `first` about the origin."""

    first: Array  # (P, 3)
    quads: Array
    voxel: float
    total: Array
    coverage: Array
    fields: Array  # (3, *half the shape) mm along x, y and z
    contours: Array  # (P, 3)
    resemblances: Array  # (cases,) of each case to those before it; one for the first

    @classmethod
    def of(cls, case: Observation) -> TissueBand:
        """From the first case. A contour's tremor from slice to slice will not recur, so it is smoothed away."""
        centre = case.outline.centre
        first = case.contour.points - centre
        blend = neighbour_mean(case.contour.quads)
        for _ in range(4):
            rough = blend @ first - first
            first = first + (rough - blend @ rough) / 2
        radius = case.contour.radius()
        voxel = float(np.clip(2.0, radius / 18, radius / 11))
        grid = _grid_around(first, voxel)
        values, seen = case.image.blurred(_BLUR * voxel).at(grid.positions() + centre)
        weight = np.maximum(seen, UNSEEN)
        still = np.zeros((3, *(n // 2 for n in grid.shape)), np.float32)
        return cls(first, case.contour.quads, voxel, values * weight, weight, still, first, np.ones(1))

    def with_case(self, case: Observation) -> TissueBand:
        estimate = self._register(case.image, case.contour)
        found = estimate.deformation
        surface = self._carried(found, case.image.kind)
        drawn = self._contour + surface.normals() * remaining_offsets(surface, case.outline)[:, None]
        seen = within(found.moving_indices(case.image.grid, self.total.shape), case.image.grid.shape)
        weight = _FOLLOWING[case.image.kind].share * np.maximum(seen, UNSEEN)
        shift = (found.moved(self._contour) - transformed(found.affine, self._contour)).mean(0)
        return replace(
            self,
            total=self.total + estimate.comparison.warped[0] * weight,
            coverage=self.coverage + weight,
            fields=self.fields + found.field[::-1] - per_axis(shift),
            contours=self.contours + drawn,
            resemblances=np.append(self.resemblances, _resemblance(estimate.comparison)),
        )

    def follow(self, image: Image, start: Surface) -> tuple[Surface, float]:
        """The boundary in `image`, found from the corresponding `start`, and the resemblance of the tissue there."""
        estimate = self._register(image, start)
        return self._carried(estimate.deformation, image.kind), _resemblance(estimate.comparison)

    def _register(self, image: Image, start: Surface) -> Estimate:
        usual = self._usual
        following = _FOLLOWING[image.kind]
        prior = GaussianProcess(following.deviation * self.voxel, _LENGTH * self.voxel, rest=usual.field)
        away = start.points - usual.moved(self._contour)
        shift = away.mean(0)
        towards_start = Equations.of_points(self._contour, away - shift, _START_ERROR * self.voxel, usual.grid)
        placed = Deformation(usual.grid, usual.field + prior.step(usual, towards_start), homogeneous(np.eye(3), shift))
        if image.kind == "other":  # so weak a metric must not undo what the start knows
            prior = replace(prior, rest=placed.field)
        schedule = [Stage(self.voxel, iterations, metric, prior) for metric, iterations in following.steps]
        # Today's image is read just as the cases' were, or it would be the blurrier of the two.
        return run_schedule(self.mean, image.blurred(_BLUR * self.voxel), schedule, placed, shrink=False)

    def _carried(self, found: Deformation, kind: Kind) -> Surface:
        """The contour moved, with its bending Wiener-filtered: what little a firm organ seems to bend is noise."""
        usual = Surface(self._usual.moved(self._contour), self.quads)
        motion = found.moved(self._contour) - usual.points
        terms = np.column_stack([self._contour, np.ones(len(motion))])
        bending = motion - terms @ np.linalg.lstsq(terms, motion, rcond=None)[0]
        noise = (_FOLLOWING[kind].noise * self.voxel) ** 2
        return usual.moved(motion - bending * noise / (noise + np.mean(dot(bending, usual.normals()) ** 2)))

    @cached_property
    def _contour(self) -> Array:
        return self.contours / len(self.resemblances)

    @cached_property
    def _usual(self) -> Deformation:
        """The cases' mean motion."""
        grid = _grid_around(self.first, self.voxel).resized(self.fields.shape[1:])
        return Deformation(grid, (self.fields[::-1] / len(self.resemblances)).astype(np.float32), np.eye(4))

    @cached_property
    def mean(self) -> Image:
        """The mean image, counting for less away from the boundary."""
        grid = _grid_around(self.first, self.voxel)
        distances = spatial.KDTree(self.first).query(self._usual.grid.positions(), eps=0.2)[0]
        band = resize(np.exp(-0.5 * (distances / (_BAND * self.voxel)) ** 2), grid.shape)
        return Image((self.total / self.coverage)[None], grid, band * np.minimum(self.coverage, 1))


def least_usual(resemblances: Array) -> float:
    """Below this, a scan resembles a patient's days clearly less than they have each other."""
    usual = float(np.median(resemblances)) if len(resemblances) else _ASSUMED_RESEMBLANCE
    return usual - max(0.06, 0.8 * (1 - usual))


def _resemblance(comparison: Comparison) -> float:
    """The correlation of the two images' details: near one for the same patient."""
    pair = np.concatenate([comparison.warped, comparison.fixed.bands])
    today, usual = smooth(pair, [0.7] * 3) - smooth(pair, [2.0] * 3)
    weights = resize(comparison.weight, today.shape)
    spread = float(np.vdot(weights * today, today)) * float(np.vdot(weights * usual, usual))
    return float(np.vdot(weights * today, usual)) / (spread + 1e-9) ** 0.5


def _grid_around(points: Array, voxel: float) -> Grid:
    half = np.ceil(np.ptp(points, axis=0) / voxel / 2 + _MARGIN).astype(int)
    return Grid.upright(tuple(2 * half[::-1]), voxel, points.min(0) - _MARGIN * voxel)
