"""The hot-spot classifier as plain arrays. scikit-learn fits it (training.py); applying it needs numpy alone."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from priorseg.bonescan.findings.candidates import Candidates
from priorseg.core.types import Array

_SUREST = 7.0  # log odds
_SAME_PLACE, _ELSEWHERE = 5, 10  # elements of FINE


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
class Network:
    """One hidden layer of rectifiers. The last row of `hidden` and the last element of `output` are biases."""

    hidden: Array
    output: Array

    def log_odds(self, features: Array) -> Array:
        return np.maximum(features @ self.hidden[:-1] + self.hidden[-1], 0) @ self.output[:-1] + self.output[-1]


def own_log_odds(trees: Trees, network: Network, features: Array) -> Array:
    """What each candidate's own features say."""
    return np.clip([trees.log_odds(features), network.log_odds(features)], -_SUREST, _SUREST).mean(0)


def context_of(candidates: Candidates, log_odds: Array) -> Array:
    """(n, 5): a candidate's own log odds, the best behind it in the other view, the best elsewhere, the burden, 1.

    A doubtful spot is likelier a metastasis in a patient who has others.
    """
    distances = candidates.distances()
    behind = (distances < _SAME_PLACE) & (candidates.views[:, None] != candidates.views)
    elsewhere = distances > _ELSEWHERE
    best = [np.where(where, log_odds, -_SUREST).max(1, initial=-_SUREST) for where in (behind, elsewhere)]
    return np.column_stack([log_odds, *best, np.log(elsewhere @ logistic(log_odds) + 0.1), np.ones(len(log_odds))])


def logistic(log_odds: Array) -> Array:
    return 1 / (1 + np.exp(-log_odds))
