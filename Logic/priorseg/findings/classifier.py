"""The hot-spot classifier. scikit-learn fits it; as plain arrays, applying it needs numpy alone."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from priorseg.core.types import Array
from priorseg.findings.candidates import LEVEL, LEVEL_BEHIND, PLACE_FEATURES, Candidates
from priorseg.findings.network import Network, inputs, patches
from priorseg.findings.normal import AtlasScan, NormalUptake

_SUREST, _PLANTED_HANDICAP = 7.0, 3.0  # log odds
_WORTH_A_LOOK = (-6.5, -5.0)  # the trees' log odds over which the networks gain their say
_NETWORKS_SAY = 0.4
_NETWORK_BIAS = 1.5  # they saw lesions more often than they occur
_SAME_PLACE, _ELSEWHERE = 5, 10  # elements of FINE
_DEPTH = 5
_FEWEST, _MANY = 0.05, 8.0  # lesions elsewhere, as a sum of probabilities
CONTEXT_COLUMNS = 7


@dataclass(frozen=True, eq=False)
class Trees:
    """Boosted trees, each complete and stored level by level: node k has the children 2k + 1 and 2k + 2.

    `features` and `thresholds` are (trees, 2^depth - 1), and `leaves` (trees, 2^depth).
    """

    features: Array
    thresholds: Array
    leaves: Array

    def log_odds(self, features: Array) -> Array:
        trees, inner = self.features.shape
        starts, own = np.arange(trees) * inner, np.arange(len(features))[:, None] * features.shape[1]
        node = np.zeros((len(features), trees), np.intp)
        for _ in range(inner.bit_length()):
            at = starts + node
            node = 2 * node + 1 + (features.take(own + self.features.take(at)) > self.thresholds.take(at))
        return self.leaves[np.arange(trees), node - inner].sum(1)


@dataclass(frozen=True, eq=False)
class Classifier:
    """`marked` learns from the marked lesions, and `planted` also from many simulated ones.

    Marked scans show no lesion at all in many bones. So `planted` overrules `marked`, but only where it is sure.
    The `networks`, if any, look at the scan itself, and so make other mistakes than the trees.
    """

    marked: Trees
    planted: Trees
    networks: tuple[Network, ...] = ()

    def log_odds(self, candidates: Candidates, scan: AtlasScan, normal: NormalUptake) -> Array:
        """What each candidate's own surroundings say."""
        features = candidates.features
        either = np.maximum(self.marked.log_odds(features), self.planted.log_odds(features) - _PLANTED_HANDICAP)
        say = np.interp(either, _WORTH_A_LOOK, (0, _NETWORKS_SAY * bool(self.networks)))
        if (looked := say > 0).any():
            seen = inputs(*patches(scan, normal, candidates.views[looked], candidates.places[:, looked]))
            opinions = [network.log_odds(seen, features[looked, -PLACE_FEATURES:]) for network in self.networks]
            either[looked] += say[looked] * (np.mean(opinions, 0) - _NETWORK_BIAS - either[looked])
        return either.clip(-_SUREST, _SUREST)


def context_of(candidates: Candidates, log_odds: Array) -> Array:
    """(n, 7): a candidate's log odds, the best behind it and elsewhere, both views' levels, lesions elsewhere, and 1.

    A doubtful spot is likelier a metastasis in a patient who has others; how bright those are does not matter.
    The levels tell a lesion from its faint shadow in the other view, which has the same shape.
    """
    distances = candidates.distances()
    opposite = (distances < _SAME_PLACE) & (candidates.views[:, None] != candidates.views)
    behind, elsewhere = (
        np.where(where, log_odds, -_SUREST).max(1, initial=-_SUREST) for where in (opposite, distances > _ELSEWHERE)
    )
    levels = candidates.features[:, [LEVEL, LEVEL_BEHIND]]
    leading = ~((distances <= _SAME_PLACE) & (log_odds > log_odds[:, None])).any(1)
    others = np.log(_FEWEST + np.minimum((distances > _ELSEWHERE) @ (leading * logistic(log_odds)), _MANY))
    return np.column_stack([log_odds, behind, np.minimum(elsewhere, 0), levels, others, np.ones(len(log_odds))])


def logistic(log_odds: Array) -> Array:
    return 1 / (1 + np.exp(-log_odds))


def fit_trees(features: Array, is_lesion: Array, count: int) -> Trees:
    from sklearn.ensemble import HistGradientBoostingClassifier

    boosted = HistGradientBoostingClassifier(
        max_iter=count, learning_rate=0.05, max_depth=_DEPTH, min_samples_leaf=20, l2_regularization=5,
        max_features=0.15, max_bins=63, early_stopping=False, random_state=0,
    )  # fmt: skip
    return trees_of(boosted.fit(features, is_lesion))


def trees_of(boosted: Any) -> Trees:
    """A fitted HistGradientBoostingClassifier as arrays. Below an early leaf, everything goes left."""
    count = len(boosted._predictors)
    inner = 2**boosted.max_depth - 1
    features, thresholds = np.zeros((count, inner), np.int16), np.full((count, inner), np.inf)
    leaves = np.zeros((count, inner + 1), np.float32)
    for tree, (predictor,) in enumerate(boosted._predictors):
        waiting = [(0, predictor.nodes[0])]
        for at, node in waiting:
            if at >= inner:
                leaves[tree, at - inner] = node["value"]
            elif node["is_leaf"]:
                waiting.append((2 * at + 1, node))
            else:
                features[tree, at], thresholds[tree, at] = node["feature_idx"], node["num_threshold"]
                waiting += [(2 * at + 1, predictor.nodes[node["left"]]), (2 * at + 2, predictor.nodes[node["right"]])]
    anything = np.zeros((1, boosted.n_features_in_), np.float32)
    leaves[0] += boosted.decision_function(anything) - Trees(features, thresholds, leaves).log_odds(anything)
    return Trees(features, thresholds, leaves)


def fit_context(context: Array, is_lesion: Array) -> Array:
    """Weights for the columns of `context_of`, whose last is constant."""
    from sklearn.linear_model import LogisticRegression

    fitted = LogisticRegression(max_iter=500).fit(context[:, :-1], is_lesion)
    return np.append(fitted.coef_[0], fitted.intercept_)
