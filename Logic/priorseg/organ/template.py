"""The mean image of an organ's surroundings, with which it is found in a scan without clicks."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import spatial

from priorseg.core.caching import cached_per_object
from priorseg.core.deformation import Deformation
from priorseg.core.geometry import homogeneous, within
from priorseg.core.grid import Grid
from priorseg.core.image import Image
from priorseg.core.sampling import sample_linear
from priorseg.core.types import Array
from priorseg.morphon.edge_directions import edge_directions
from priorseg.morphon.engine import Stage, run_schedule
from priorseg.morphon.local_phase import LocalPhase
from priorseg.morphon.regularisers import Elastic, affine
from priorseg.morphon.search import Search, features
from priorseg.morphon.skeleton import fitted_rigidly
from priorseg.organ.inputs import CONTEXT

UNSEEN = np.float32(1e-3)
"""The weight of what lies beyond a case's image: where no case was seen, their edges continue."""
_VOXELS_PER_RADIUS = 10
_ANCHORS = 100  # boundary points that steer the warp of a case onto the template
_SEARCH_ACROSS = 70  # elements
_SEARCH_REACH = 8.0  # elements, about the organ's size: strangers share its brightness, not its edges
_MORPHON_MARGIN = 0.8  # organ radii


@dataclass(frozen=True, eq=False)
class Template:
    """Sums over the cases, each warped so that its boundary lies on `points` (P, 3), which surround the origin."""

    points: Array
    radius: float
    total: Array
    coverage: Array

    @classmethod
    def empty(cls, points: Array, radius: float) -> Template:
        half = np.ceil((np.abs(points).max(0) / radius + CONTEXT) * _VOXELS_PER_RADIUS / 2).astype(int)
        nothing = np.zeros(4 * half[::-1], np.float32)
        return cls(points, radius, nothing, nothing)

    @cached_property
    def grid(self) -> Grid:
        spacing = self.radius / _VOXELS_PER_RADIUS
        return Grid.upright(self.total.shape, spacing, -spacing * (np.array(self.total.shape[::-1]) - 1) / 2)

    def reach(self, margin: float) -> Array:
        """(3,) mm from the organ's centre to `margin` radii beyond its boundary."""
        return np.abs(self.points).max(0) + margin * self.radius

    def with_case(self, image: Image, points: Array, centre: Array) -> Template:
        """The template with one more image, whose boundary has the corresponding `points` about `centre`."""
        anchors = self.points[:_ANCHORS]

        def nearness(where: Array) -> Array:
            return np.exp(-spatial.distance.cdist(where, anchors, "sqeuclidean") / (2 * self.radius**2))

        weights = np.linalg.solve(nearness(anchors) + 0.02 * np.eye(len(anchors)), points[: len(anchors)] - anchors)
        coarse = self.grid.resized(tuple(n // 4 for n in self.grid.shape))
        shifts = (nearness(coarse.positions().reshape(-1, 3)) @ weights).T.reshape(3, *coarse.shape)
        at = Deformation(coarse, shifts[::-1], homogeneous(np.eye(3), centre)).moving_indices(
            image.grid, self.grid.shape
        )
        values = sample_linear(image.blurred(0.35 * self.grid.spacing[0]).values, at)
        weight = np.maximum(within(at, image.grid.shape), UNSEEN)
        return replace(self, total=self.total + values * weight, coverage=self.coverage + weight)

    def search(self, overview: Image, near: Array | None = None) -> Array:
        """Where in a whole scan the organ's centre lies; with points `near` (N, 3), close to those."""
        spacing = max(2 * self.grid.spacing[0], min(overview.grid.size / _SEARCH_ACROSS, self.radius / 2))
        describe = edge_directions if overview.kind == "cone beam" else _brightness
        search = Search(self._described(describe, spacing), describe(overview, spacing))
        search.confine(overview.grid.corners)
        if near is not None:
            search.confine(near, self.reach(0.5).min())
        return search.starts([np.eye(3)])[0].affine[:3, 3]

    def register(self, image: Image, centre: Array) -> Array:
        """Where `points` lie in `image`, by the Morphon from a shift to `centre`."""
        spacing = self.grid.spacing[0]
        schedule = [
            Stage(2 * spacing, 3, LocalPhase(), affine),
            Stage(2 * spacing, 4, LocalPhase(), Elastic()),
            Stage(1.3 * spacing, 4, LocalPhase(), Elastic()),
        ]
        start = Deformation.from_affine(self._near_organ.grid, homogeneous(np.eye(3), centre))
        return run_schedule(self._near_organ, image, schedule, start).deformation.moved(self.points)

    def rigid_agreement(self, image: Image, centre: Array) -> float:
        """Of the surroundings, bones and all, after a rigid fit from `centre`. Only one person's scans agree so."""
        spacing = self.grid.spacing[0]
        return fitted_rigidly(self.mean, image, homogeneous(np.eye(3), centre), 2 * spacing, 1.3 * spacing).agreement

    @cached_property
    def mean(self) -> Image:
        values = self.total / np.maximum(self.coverage, UNSEEN)
        return Image(values[None], self.grid, self.coverage / self.coverage.max())

    @cached_property
    def _near_organ(self) -> Image:
        return self.mean.cropped(self.grid.box_around(self.points, _MORPHON_MARGIN * self.radius))

    @cached_per_object
    def _described(self, describe: Callable[[Image, float], Image], spacing: float) -> Image:
        """The mean's bands for the search, counting for less away from the organ."""
        found = describe(self.mean, spacing)
        away = np.square(found.grid.positions() / self.reach(CONTEXT)).sum(-1)
        return found.with_values(found.bands * np.exp(-3 * away, dtype=np.float32))


def _brightness(image: Image, spacing: float) -> Image:
    return features(image, spacing, _SEARCH_REACH, edges=False)
