"""The paper's three image matches: global, clustered and geometric (Stough et al., sections 2.2 to 2.4)."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property, partial
from typing import Literal

import numpy as np
from scipy import spatial

from priorseg.appearance.clustering import RegionTypes, cluster
from priorseg.appearance.quantiles import BINS, Backward, mixture_features, plain_features
from priorseg.appearance.sampling import Regions, patches, whole_side
from priorseg.core.types import Array
from priorseg.mrep.boundary import Surface
from priorseg.mrep.prior import generic_share

type MatchName = Literal["global", "clustered", "geometric"]
MATCHES: tuple[MatchName, ...] = ("global", "clustered", "geometric")

_MODES = 2
TYPICAL_DISTANCE = 2 * (_MODES + 1)
"""The expected value of `Match.distances`."""
_LEAST_DEVIATION = 2.0  # of a quantile, in HU or the like
_DAILY_OFFSET = 8.0  # by which a whole region is assumed to brighten or darken
# How many independent regions a match counts as, against the shape prior. Patches overlap, and the two coarser
# matches are easily pleased by a wrong shape.
_EVIDENCE = {"global": 5.0, "clustered": 5.0, "geometric": 50.0}
_TAIL = 4.0  # degrees of freedom of the robust match


@dataclass(frozen=True, eq=False)
class RegionModel:
    """A Gaussian for each region: `whitening` (R, F, F) turns a difference from `mean` (R, F) into unit normals."""

    regions: Regions
    mean: Array
    whitening: Array
    importance: Array  # (R,), summing to one half for each side

    def whitened(self, features: Array) -> Array:
        return np.einsum("rij,rj->ri", self.whitening, features - self.mean)


@dataclass(frozen=True, eq=False)
class Match:
    """Minus twice the log likelihood of the samples about a boundary, as a mean over regions."""

    sides: tuple[RegionModel, RegionModel]
    mixtures: bool
    robust: bool
    evidence: float

    def cost(self, samples: Array) -> tuple[float, Array]:
        """The cost of `samples` (P, 2·STEPS), and its derivatives by them."""
        total = 0.0
        derivatives = np.zeros(samples.size)
        for side in self.sides:
            features, backward = _features(samples, side.regions, self.mixtures)
            whitened = side.whitened(features)
            squares = (whitened**2).sum(1)
            slopes = side.importance / (1 + squares / _TAIL) if self.robust else side.importance
            costs = _TAIL * np.log1p(squares / _TAIL) if self.robust else squares
            total += float(side.importance @ costs)
            by_values = backward(np.einsum("rij,ri->rj", side.whitening, 2 * slopes[:, None] * whitened))
            derivatives += np.bincount(side.regions.members.ravel(), by_values.ravel(), samples.size)
        return total, derivatives.reshape(samples.shape)

    def distances(self, samples: Array) -> Array:
        """Each region's squared Mahalanobis distance, inside plus outside."""
        whitened = [side.whitened(_features(samples, side.regions, self.mixtures)[0]) for side in self.sides]
        return (whitened[0] ** 2).sum(1) + (whitened[1] ** 2).sum(1)


@dataclass(frozen=True, eq=False)
class Appearance:
    """Learns any of the matches from the training cases' `samples` (cases, P, 2·STEPS) about the mean `surface`."""

    samples: Array
    surface: Surface
    patch_count: int
    patch_radius: float
    clusters: int
    mixtures: bool
    robust: bool

    def match(self, name: MatchName) -> Match:
        inside = self._geometric(False) if name == "geometric" else self._global(False)
        outside = {"global": self._global, "geometric": self._geometric, "clustered": self._clustered}[name](True)
        return Match((inside, outside), self.mixtures, self.robust, _EVIDENCE[name])

    @cached_property
    def region_types(self) -> RegionTypes:
        return cluster(self._patches[True][1], self.clusters)

    def exterior_quantiles(self) -> Array:
        """(cases, patches, BINS)"""
        return self._patches[True][1][..., :BINS]

    @cached_property
    def _patches(self) -> dict[bool, tuple[Regions, Array]]:
        """The patches and their features, inside (False) and outside (True)."""
        find = partial(patches, self.surface, self.patch_count, self.patch_radius)
        return {outside: self._with_features(find(outside=outside)) for outside in (False, True)}

    def _with_features(self, regions: Regions) -> tuple[Regions, Array]:
        return regions, np.array([_features(case, regions, self.mixtures)[0] for case in self.samples])

    def _global(self, outside: bool) -> RegionModel:
        regions, features = self._with_features(whole_side(self.surface, outside=outside))
        # A whole side varies less from day to day than a patch does.
        assumed = self._pooled(outside) / 10
        return self._model(regions, features.mean(0), _shrunk(features, assumed))

    def _geometric(self, outside: bool) -> RegionModel:
        regions, features = self._patches[outside]
        return self._model(regions, features.mean(0), _shrunk(features, self._pooled(outside)))

    def _clustered(self, outside: bool) -> RegionModel:
        regions, features = self._patches[outside]
        types = self.region_types
        weights = types.memberships.reshape(-1, self.clusters)
        # A type's population is the patches that belong to it most; the trace of the others keeps it from being empty.
        weights = (weights == weights.max(1, keepdims=True)) + 1e-6
        pooled = features.reshape(len(weights), -1)
        means = np.array([np.average(pooled, 0, own) for own in weights.T])
        covariances = np.array([np.cov(pooled.T, aweights=own, ddof=0) for own in weights.T])
        return self._model(regions, means[types.of_patch], covariances[types.of_patch])

    def _pooled(self, outside: bool) -> Array:
        """The covariance of a typical patch. One case has none, and the step to the next patch stands in for it."""
        features = self._patches[outside][1]
        anchors = self.surface.points[: self.patch_count]
        beside = spatial.KDTree(anchors).query(anchors, [2])[1][:, 0]
        steps = (features - features[:, beside]).reshape(-1, features.shape[-1])
        brighter = _DAILY_OFFSET * (np.arange(steps.shape[1]) < BINS)
        return _shrunk(features, steps.T @ steps / len(steps) / 2 + np.outer(brighter, brighter)).mean(0)

    def _model(self, regions: Regions, mean: Array, covariances: Array) -> RegionModel:
        variances, modes = np.linalg.eigh(covariances + _LEAST_DEVIATION**2 * np.eye(mean.shape[1]))
        # All that the leading modes leave out counts as one more dimension.
        variances[:, :-_MODES] = variances[:, :-_MODES].sum(1, keepdims=True)
        sizes = regions.weights.sum(1)
        return RegionModel(regions, mean, modes.swapaxes(1, 2) / np.sqrt(variances)[..., None], sizes / sizes.sum() / 2)


def _features(samples: Array, regions: Regions, mixtures: bool) -> tuple[Array, Backward]:
    return (mixture_features if mixtures else plain_features)(samples.take(regions.members), regions.weights)


def _shrunk(features: Array, assumed: Array) -> Array:
    """Each region's covariance over the cases (cases, R, F), blended with an `assumed` one that gives way to them."""
    centred = (features - features.mean(0)).transpose(1, 2, 0)
    share = generic_share(len(features))
    return (1 - share) * centred @ centred.swapaxes(1, 2) / max(len(features) - 1, 1) + share * assumed
