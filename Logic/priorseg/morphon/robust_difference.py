"""Metrics for scans of one person on one scale: squared differences, weighted by how well they fit locally.

They take images of one band in cubic voxels. The certainty is a precision in 1/mm², to be weighed against a prior such
as `GaussianProcess`.
"""

from dataclasses import dataclass

import numpy as np

from priorseg.core.sampling import resize, smooth
from priorseg.core.types import Array
from priorseg.morphon.equations import Equations, mean_slopes
from priorseg.morphon.metric import Comparison

_BIAS = 2.5  # elements of the field: differences smoother than this are not anatomy
_SLACK = 0.25  # voxels: a misalignment that no smooth field explains
_EVIDENCE = 2.2  # the weight of the voxels in one element of the field; neighbours' errors are far from independent
_STREAK = (0.0, 1.6, 1.6)  # voxels: a Gaussian that keeps a streak, which is broad within its slice and one slice thick
_CONE_BEAM_BLUR = (0.7, 0.6, 0.6)  # voxels more than a CT has


@dataclass(frozen=True)
class RobustDifference:
    """Both images are smoothed by `blur` voxels. `belief` scales the certainty."""

    blur: float = 0.0
    belief: float = 1.0

    def __call__(self, comparison: Comparison) -> Equations:
        grid = comparison.fixed.grid
        fixed, warped = comparison.fixed.bands[0], comparison.warped[0]
        blur = [self.blur] * grid.ndim
        difference = smooth(fixed - warped, blur)
        difference -= resize(resize(difference, grid.shape, _BIAS), fixed.shape)
        # Where the images differ for other reasons than motion, as in the bowel, they count for less.
        misfit = resize(difference**2, grid.shape, 0.6)
        variance = resize((3 * _typical(misfit, comparison.weight) + misfit) / 4, fixed.shape)
        return _weighed(comparison, mean_slopes(smooth(fixed + warped, blur)), difference, variance, self.belief)


@dataclass(frozen=True)
class StreakedDifference:
    """For a cone beam and a CT. The fixed image's `axis` runs along the patient, and its values have this `unit` in HU.

    Each slice's streaks are taken out of the difference, and the slopes are those of the CT alone.
    """

    cone_beam_is_fixed: bool = False
    axis: int = 0
    unit: float = 1.0

    def __call__(self, comparison: Comparison) -> Equations:
        streak, blur = (np.roll(sigmas, self.axis) for sigmas in (_STREAK, _CONE_BEAM_BLUR))
        fixed, warped = self.unit * comparison.fixed.bands[0], self.unit * comparison.warped[0]
        ct = smooth(warped if self.cone_beam_is_fixed else fixed, blur)
        difference = fixed - ct if self.cone_beam_is_fixed else ct - warped
        difference -= smooth(difference, streak)
        slopes = mean_slopes(2 * ct - smooth(ct, streak))
        misfit = smooth(difference**2, streak)
        typical = _typical(misfit[::2, ::2, ::2], comparison.weight)
        return _weighed(comparison, slopes, difference, (typical + 2 * misfit) / 3)


def _typical(misfit: Array, weight: Array) -> float:
    return float(np.median(misfit[weight >= weight.max() / 2])) + 1.0


def _weighed(
    comparison: Comparison, slopes: Array, difference: Array, variance: Array, belief: float = 1.0
) -> Equations:
    grid = comparison.fixed.grid
    variance += _SLACK**2 * np.einsum("i...,i...->...", slopes, slopes)
    precision = belief * _EVIDENCE / float(grid.spacing.mean() / 2) ** 2 / variance
    return Equations(Equations.of_slopes(slopes, difference, precision, grid).terms * comparison.weight)
