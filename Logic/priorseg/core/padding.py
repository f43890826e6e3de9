"""The blank border that resampling or a scanner's field of view leaves, whose edge is no anatomy."""

from dataclasses import replace

import numpy as np
from scipy import ndimage

from priorseg.core.image import AIR, Image
from priorseg.core.sampling import resize
from priorseg.core.threads import shared_out
from priorseg.core.types import Array

_LEAST_SHARE = 0.03  # of the border
_ONE_SIDED = 4  # times as much as the other image has
_AIR = (-1050.0, -900.0)  # HU
_FIELD_RIM = 6.0  # mm at the edge of a cone beam's field, which truncation makes bright


def without_padding(first: Image, second: Image) -> tuple[Image, Image]:
    """Mask and fill the padding of each image.

    A blank background that both have is kept, unless a scanner made it: it may be all that outlines a stripped brain.
    """
    (value, share), (other_value, other_share) = _blank_border(first), _blank_border(second)
    both = (first, value, share, other_share), (second, other_value, other_share, share)
    first, second = shared_out(lambda one: _with_data(*one), both, first.bands.size)
    return first, second


def within_field(cone_beam: Image) -> Image:
    """Mask and fill what lies beyond a cone beam's field."""
    return _with_data(cone_beam, *_blank_border(cone_beam), other_share=0.0)


def _with_data(image: Image, value: float, share: float, other_share: float) -> Image:
    if share < _LEAST_SHARE:
        return image
    if image.kind == "cone beam":
        return _unpadded(image, value, _FIELD_RIM)
    is_no_air = image.kind == "ct" and not _AIR[0] <= value <= _AIR[1]
    return _unpadded(image, value) if is_no_air or share > _ONE_SIDED * other_share else image


def _border(values: Array) -> Array:
    return np.concatenate([values.take([0, -1], axis) for axis in range(values.ndim)], axis=None)


def _blank_border(image: Image) -> tuple[float, float]:
    """Zero, the lowest value or a scanner's air, whichever is commonest on the border, and its share there."""
    border = _border(image.bands.max(0) if len(image.bands) > 1 else image.bands[0])
    blanks = (0.0, float(border.min()), AIR, -1024.0)  # noise may reach below the last two
    return max(((value, float(np.mean(border == value))) for value in blanks), key=lambda x: x[1])


def _unpadded(image: Image, value: float, rim: float = 0.0) -> Image:
    pieces, count = ndimage.label((image.bands == value).all(0))
    inner = np.ones(count + 1, bool)
    inner[_border(pieces)], inner[0] = False, True
    # At least one element more, since interpolation has mixed the padding into its neighbours.
    if rim:
        known = ndimage.minimum_filter(inner[pieces], 2 * np.ceil(rim / image.grid.spacing).astype(int) + 1)
    else:
        known = ndimage.binary_erosion(inner[pieces], border_value=1)
    mask = known if image.mask is None else known & image.mask
    return replace(image, bands=_filled(image.bands, known), mask=mask) if mask.mean() > 0.02 else image


def _filled(bands: Array, known: Array) -> Array:
    """`bands` where `known`, 0 to 1, and their smooth continuation elsewhere."""
    if known.size == 1:
        return bands
    half = [(n + 1) // 2 for n in known.shape]
    share = resize(known, half)
    around = resize(_filled(resize(bands * known, half) / (share + 1e-9), np.minimum(4 * share, 1)), known.shape)
    around += known * (bands - around)
    return around
