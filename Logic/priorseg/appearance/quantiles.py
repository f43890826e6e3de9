"""Weighted regional intensity quantile functions (Stough et al., section 2.1), with their derivatives."""

from collections.abc import Callable

import numpy as np

from priorseg.core.intensities import GAS_BELOW
from priorseg.core.types import Array

BINS = 12
BONE_ABOVE = 176.0
"""Hounsfield units at which half of a sample counts as bone, as half counts as gas at GAS_BELOW."""
_RAMP = 100.0  # HU over which a sample changes class
_LEAST_SOFT = 0.02  # keeps a region without soft tissue defined
_FRACTION_SCALE = 300.0  # makes a fraction comparable with a quantile in HU

type Backward = Callable[[Array], Array]
"""Takes a cost's derivatives by a function's result to those by its `values`."""


class Quantiles:
    """`bins` (R, BINS): the mean of each equal part of the distributions of `values` (R, K) with `weights`.

    A sample is split exactly between the bins that it straddles, so the bins' mean is the weighted mean.
    """

    def __init__(self, values: Array, weights: Array) -> None:
        regions, count = values.shape
        self._order = np.argsort(values, axis=1) + count * np.arange(regions)[:, None]
        self._values = values.take(self._order)
        self._total = weights.sum(1, keepdims=True, dtype=float)
        self._shares = weights.take(self._order) / self._total
        # Region r covers r to r + 1 of one long axis, so that one interpolation serves all regions.
        self._edges = np.concatenate([[0], np.cumsum(self._shares)])
        self._bin_edges = np.arange(regions * BINS + 1) / BINS
        integral = np.concatenate([[0], np.cumsum(self._shares * self._values)])
        self.bins = BINS * np.diff(np.interp(self._bin_edges, self._edges, integral)).reshape(regions, BINS)

    def by_values(self, by_bins: Array) -> Array:
        """A cost's derivatives by the values, given those by the bins."""
        integral = np.concatenate([[0], np.cumsum(by_bins)])
        return self._unsorted(np.diff(np.interp(self._edges, self._bin_edges, integral)))

    def by_weights(self, by_bins: Array) -> Array:
        """A cost's derivatives by the weights: more weight moves each step of the quantile function sideways."""
        regions = len(by_bins)
        steps_at = self._edges[1:].reshape(regions, -1) - np.arange(regions)[:, None]
        in_bin = np.clip((steps_at * BINS).astype(int), 0, BINS - 1)
        steps = BINS * np.take_along_axis(by_bins, in_bin, 1) * np.diff(self._values, append=self._values[:, -1:])
        later = np.cumsum(steps[:, ::-1], 1)[:, ::-1]
        return self._unsorted(((steps * steps_at).sum(1, keepdims=True) - later) / self._total)

    def _unsorted(self, in_order: Array) -> Array:
        result = np.empty(self._order.size)
        result[self._order.ravel()] = in_order.ravel()
        return result.reshape(self._order.shape)


def plain_features(values: Array, weights: Array) -> tuple[Array, Backward]:
    """The paper's description of each region: its quantile function, (R, BINS)."""
    quantiles = Quantiles(values, weights)
    return quantiles.bins, quantiles.by_values


def mixture_features(values: Array, weights: Array) -> tuple[Array, Backward]:
    """For CT, (R, BINS + 2): the quantile function of the soft tissue alone, then the fractions of gas and of bone.

    A change of mixture is not linear in quantile functions, so it is taken out before PCA (Broadhurst et al. 2006).
    """
    gas = np.clip((GAS_BELOW - values) / _RAMP + 0.5, 0, 1)
    bone = np.clip((values - BONE_ABOVE) / _RAMP + 0.5, 0, 1)
    soft = np.clip(values, GAS_BELOW, BONE_ABOVE)
    quantiles = Quantiles(soft, weights * (1 + _LEAST_SOFT - gas - bone))
    shares = _FRACTION_SCALE * weights / weights.sum(1, keepdims=True)

    def backward(by_features: Array) -> Array:
        by_bins, by_gas, by_bone = by_features[:, :BINS], by_features[:, -2:-1], by_features[:, -1:]
        by_softness = weights * quantiles.by_weights(by_bins)
        return (
            quantiles.by_values(by_bins) * (soft == values)
            + (by_softness - shares * by_gas) * ((gas > 0) & (gas < 1)) / _RAMP
            - (by_softness - shares * by_bone) * ((bone > 0) & (bone < 1)) / _RAMP
        )

    return np.column_stack([quantiles.bins, (shares * gas).sum(1), (shares * bone).sum(1)]), backward
