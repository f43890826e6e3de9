"""Ways to make two images look alike, so that one metric serves every pair."""

from functools import partial
from typing import Literal

import numpy as np
from scipy import ndimage

from priorseg.core.contrast_agent import without_contrast_agent
from priorseg.core.deformation import Deformation
from priorseg.core.geometry import share_within
from priorseg.core.image import Image
from priorseg.core.intensities import compressed, normalised
from priorseg.core.sampling import resize, sample_linear, smooth
from priorseg.core.shading import SOFT_DEPARTURE, tissue_and_gas, without_shading
from priorseg.core.threads import shared_out
from priorseg.core.types import Array
from priorseg.morphon.metric import Comparison

type Contrast = Literal["same", "inverted", "shaded", "different"]
"""How a pair's intensities are related: "shaded" has a cone beam in it, and "different" is like CT with MR."""
type Pair = tuple[Image, Image]
"""The fixed image and the moving one."""

_GAS_AND_BONE = 500.0  # HU either side of soft tissue
_BACKGROUND = 0.15  # on the scale of `made_alike`
_SURROUNDINGS = 2.0  # elements
_LEAST_INNER = 100  # elements
_LEVELS = 24  # of the table from one image's intensities to the other's
_SAMPLES = 60_000  # about as many as that table is learned from


def expected_contrast(fixed: Image, moving: Image) -> Contrast:
    """From the kinds of the images alone."""
    kinds = {fixed.kind, moving.kind}
    if "other" in kinds:
        return "same" if len(kinds) == 1 else "different"
    return "shaded" if "cone beam" in kinds else "same"


def made_alike(fixed: Image, moving: Image, contrast: Contrast, start: Deformation) -> tuple[Pair, Pair]:
    """The pair for the coarse levels, and that for the fine ones. `start` aligns the images roughly.

    All are from about 0 to 1, with a tissue as bright in one image as in the other. Only a shaded pair has two forms.
    Gas says where a stomach or rectum has gone, and outlasts streaks; but its own outline differs every day.
    """
    if contrast == "shaded":
        first, second = shared_out(_two_forms, (fixed, moving), fixed.bands.size)
        return (first[0], second[0]), (first[1], second[1])
    if contrast == "different":
        pair = _translated(on_own_scale(fixed), on_own_scale(moving), start)
    else:
        pair = _evened(fixed, moving, start, inverted=contrast == "inverted")
    return pair, pair


def inner_agreement(comparison: Comparison) -> float:
    """From -1 to 1: how often, inside the body, a place is brighter than its surroundings in both images or in neither.

    The outline of a head agrees in any two MR sequences, and outweighs all that lies within.
    """
    pair = np.stack([comparison.fixed.bands[0], comparison.warped[0]])
    seen = resize(comparison.weight, pair.shape[1:]) > 0.7 * comparison.weight.max()
    inner = seen & ~ndimage.maximum_filter(pair.max(0) < _BACKGROUND, 3)
    if np.count_nonzero(inner) < _LEAST_INNER:
        return 1.0
    reach = [_SURROUNDINGS] * inner.ndim
    first, second = np.sign(pair - smooth(pair * inner, reach) / (smooth(inner, reach) + 1e-6))
    return float((first * second)[inner].mean())


def _evened(fixed: Image, moving: Image, start: Deformation, *, inverted: bool) -> Pair:
    if fixed.kind == moving.kind == "ct" and fixed.grid.ndim == 3 and len(fixed.bands) == 1:
        both = (fixed, moving, start.affine), (moving, fixed, np.linalg.inv(start.affine))
        fixed, moving = shared_out(lambda one: without_contrast_agent(*one), both, fixed.bands.size)
    fixed, moving = shared_out(partial(normalised, equalise=True), (fixed, moving), fixed.bands.size)
    return fixed, moving.with_values(1 - moving.bands) if inverted else moving


def on_own_scale(image: Image) -> Image:
    """One band from about 0 to 1 that shows the soft tissue."""
    return _windowed(without_shading(image)) if image.kind == "cone beam" else normalised(image.grey())


def _two_forms(image: Image) -> tuple[Image, Image]:
    tissue, gas = tissue_and_gas(image)
    # Other darkness stays faint, or the fading rim of a field would be drawn to the skin.
    with_gas = tissue.with_values(np.maximum(tissue.values, -SOFT_DEPARTURE) - gas)
    return _windowed(with_gas, _GAS_AND_BONE), _windowed(tissue)


def _windowed(departure: Image, width: float = SOFT_DEPARTURE) -> Image:
    return departure.with_values(compressed(departure.bands, -width, width))


def _translated(fixed: Image, moving: Image, start: Deformation) -> Pair:
    """One image repainted with the other's mean intensity for each of its own, whichever way explains more.

    That is the correlation ratio of Roche et al., doi:10.1007/BFb0056301. CT tells air from bone, and MR does not.
    """
    step = max(round((fixed.values.size / _SAMPLES) ** (1 / fixed.grid.ndim)), 1)
    sparse = (slice(None, None, step),) * fixed.grid.ndim
    at = start.moving_indices(moving.grid, fixed.grid.shape)[(slice(None), *sparse)]
    weight = share_within(at, moving.grid.shape)
    weight *= 1 if moving.mask is None else sample_linear(moving.mask, at)
    weight *= 1 if fixed.mask is None else fixed.mask[sparse]
    here, there, weight = fixed.values[sparse].ravel(), sample_linear(moving.values, at).ravel(), weight.ravel() + 1e-9
    (forward, explained), (backward, other_explained) = _table(here, there, weight), _table(there, here, weight)
    if explained >= other_explained:
        return fixed.with_values(sample_linear(forward, [_level(fixed.values)])), moving
    return fixed, moving.with_values(sample_linear(backward, [_level(moving.values)]))


def _level(values: Array) -> Array:
    """`normalised` leaves extremes up to 0.3 beyond 0 and 1."""
    return np.clip((values + 0.3) / 1.6, 0, 1) * (_LEVELS - 1)


def _table(known: Array, wanted: Array, weight: Array) -> tuple[Array, float]:
    """The mean of `wanted` at each level of `known`, and the share of its variance that this explains."""
    levels = np.rint(_level(known)).astype(int)
    count, total = smooth(np.stack([np.bincount(levels, one, _LEVELS) for one in (weight, weight * wanted)]), [0.5])
    filled = np.flatnonzero(count > 1e-4 * count.max())
    table = np.interp(np.arange(_LEVELS), filled, total[filled] / count[filled]).astype(np.float32)
    spread = np.square(wanted - np.average(wanted, weights=weight)) @ weight
    return table, float(1 - np.square(wanted - table[levels]) @ weight / (spread + 1e-12))
