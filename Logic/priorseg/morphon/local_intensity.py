"""A metric of intensities whose brightness and contrast are matched locally, so that bias fields do not matter.

Phase says where edges and ridges lie, but not which tissue is on either side. Between two people, whose fine
structure differs, that is what keeps an edge from being matched with its neighbour.
"""

from dataclasses import dataclass

import numpy as np

from priorseg.core.sampling import resize, smooth
from priorseg.core.types import Array
from priorseg.morphon.equations import TINY, Equations, mean_slopes
from priorseg.morphon.metric import Comparison

NEAR, FAR = 3.5, 8.0
"""Gaussian sigmas, in elements of the field, over which to match. Near resists bias; far tells tissues apart."""

_FLOOR = 0.4  # of the mean squared slope and difference: weaker structure than this counts for less


@dataclass(frozen=True)
class LocalIntensity:
    """The demons' step between images matched over `reach`, or further at a coarse level."""

    reach: float

    def __call__(self, comparison: Comparison) -> Equations:
        level = comparison.fixed
        reach = min(self.reach * level.reduction**2, FAR)
        terms = []
        for fixed, warped in zip(level.bands, comparison.warped, strict=True):
            warped = locally_matched(warped, fixed, comparison.weight, reach)
            difference = fixed - warped
            slopes = mean_slopes(fixed + warped)
            spread = np.einsum("i...,i...->...", slopes, slopes) + difference * difference
            spread += _FLOOR * spread.mean() + TINY
            equations = Equations.of_slopes(slopes, difference, 1 / spread, level.grid)
            terms.append(equations.normalised(comparison.weight).terms)
        return Equations(terms[0] if len(terms) == 1 else np.mean(terms, 0))


def locally_matched(warped: Array, fixed: Array, weight: Array, reach: float) -> Array:
    """`warped` with the local mean and spread of `fixed`, both taken where `weight` is."""
    pair = np.stack([resize(fixed, weight.shape), resize(warped, weight.shape)])
    coarse = [max(2, round(3 * n / reach)) for n in weight.shape]
    sums = resize(np.concatenate([weight[None], pair * weight, pair * pair * weight]), coarse)
    sums = smooth(sums, reach * np.divide(coarse, weight.shape))
    means, squares = np.split(sums[1:] / (sums[0] + 1e-6), 2)
    variances = np.maximum(squares - means**2, 0)
    variances += 0.1 * variances.mean(tuple(range(1, pair.ndim)), keepdims=True) + 1e-9
    gain = np.sqrt(variances[0] / variances[1])
    return warped * resize(gain, warped.shape) + resize(means[0] - gain * means[1], warped.shape)
