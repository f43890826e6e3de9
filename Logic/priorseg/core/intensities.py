"""Bringing images to one intensity scale, and hiding the bowel gas that comes and goes."""

from dataclasses import replace

import numpy as np
from scipy import ndimage

from priorseg.core.geometry import bounding_box
from priorseg.core.grid import Grid
from priorseg.core.image import AIR, Image, Kind, kind_of
from priorseg.core.sampling import sample_linear
from priorseg.core.types import Array

GAS_BELOW = -224.0
"""Hounsfield units."""
BOWEL = 20.0  # HU
STORED_WATER = np.float32(1024)
_GAS_RIM = 1.5  # mm around a pocket that are partly gas, and would look like fat
_LARGEST_POCKET = 200e3  # mm³; more gas than this in one piece is a lung or the air around the patient
_SOFT_TISSUE = (-150.0, 200.0)  # HU
_BINS = 16
_SHOWN_LEVEL, _SHOWN_WIDTH, _FARTHEST_TISSUE = 40.0, 400.0, 500.0  # HU


def in_hounsfield_units(image: Image, beside: Kind) -> Image:
    """A scan stored with air at zero, as cone beams often are, on the scale of an image of the kind `beside`.

    Unlike an MR, it has hardly anything between air and fat, and most of its body lies about water.
    """
    if image.kind != "other" or beside == "other" or image.bands.shape[0] > 1:
        return image
    sample = image.values[(slice(None, None, 3),) * image.grid.ndim]
    between, tissue, denser = np.histogram(sample, [200, 550, 1350, np.inf])[0]
    if tissue < 5 * (between + denser) or tissue < 0.05 * sample.size:
        return image
    bands = image.bands - STORED_WATER
    return replace(image, bands=bands, kind="ct" if kind_of(bands) == "ct" else "cone beam")


def soft_tissue_window(values: Array, kind: Kind) -> tuple[float, float]:
    """The black and the white level at which to show a volume's organs.

    A cone beam's soft tissue may lie hundreds of units from where a CT's does, and spread as far.
    """
    values = values[::2, ::4, ::4]
    if kind == "other":
        low, high = np.percentile(values, [1, 99.5]).tolist()
        return low, max(high, low + 1e-6)
    tissue = values[np.abs(values) < _FARTHEST_TISSUE]
    is_shaded = kind == "cone beam" and tissue.size
    low, level, high = np.percentile(tissue, [5, 50, 97]).tolist() if is_shaded else [_SHOWN_LEVEL] * 3
    return min(low, level - _SHOWN_WIDTH / 2), max(high, level + _SHOWN_WIDTH / 2)


def without_gas(image: Image) -> Image:
    """A CT or cone beam with its pockets of gas filled by bowel contents: their edges would outweigh any organ's."""
    if image.kind == "other" or image.grid.ndim != 3:
        return image
    gas = pockets_of(image.bands.min(0) < GAS_BELOW, image.grid)
    rim = np.maximum(np.rint(_GAS_RIM / image.grid.spacing), 1).astype(int)
    box = bounding_box(gas, rim.max())
    bands = image.bands.astype(np.float32)
    near_gas = bands[(slice(None), *box)]
    np.maximum(near_gas, BOWEL, out=near_gas, where=ndimage.maximum_filter(gas[box], 2 * rim + 1))
    return image.with_values(bands)


def pockets_of(gas: Array, grid: Grid) -> Array:
    """`gas`, changed in place to lack the lungs and the air around the patient."""
    labels = ndimage.label(gas)[0]
    pieces = labels[gas]
    is_pocket = np.bincount(pieces, minlength=1) < min(_LARGEST_POCKET / grid.voxel_volume, 0.1 * gas.size)
    # A tight crop leaves little of the air around the patient, but that runs along one of its edges from head to foot.
    along = np.moveaxis(labels, grid.lengthwise, -1)
    for edge in along[np.ix_(*[[0, -1]] * (grid.ndim - 1))].reshape(-1, along.shape[-1]):
        is_pocket[np.flatnonzero(np.bincount(edge) > len(edge) / 2)] = False
    gas[gas] = is_pocket[pieces]
    return gas


def normalised(image: Image, *, equalise: bool = False) -> Image:
    """Each band from about 0 to 1, with extremes compressed, since certainty grows with contrast.

    A CT gets a soft-tissue window. With `equalise`, other images have their histogram evened out, so that two with
    different responses to tissue look more alike.
    """
    if image.kind == "ct":
        bands = compressed(np.maximum(without_gas(image).bands, AIR), *_SOFT_TISSUE)
    else:
        bands = np.stack([_by_percentiles(band, image.mask, equalise) for band in image.bands])
    return Image(bands, image.grid, image.mask)


def _by_percentiles(band: Array, mask: Array | None, equalise: bool) -> Array:
    sample = band.ravel() if mask is None else band[mask > 0]
    sample = np.sort(sample[:: len(sample) // 8000 | 1])
    low, high = sample[[len(sample) // 200, -1 - len(sample) // 200]]
    if not low < high:
        low, high = band.min(), band.max()
    if not low < high:
        return np.zeros(band.shape, np.float32)
    values = compressed(band, low, high)
    return _equalised(values, (sample - low) / (high - low)) if equalise else values


def compressed(values: Array, low: float, high: float) -> Array:
    """From 0 at `low` to 1 at `high`; beyond them ten times as flat, from -0.3 to 1.3."""
    scaled = (values - np.float32(low)) * np.float32(1 / (high - low))
    return 0.9 * np.clip(scaled, 0, 1) + 0.1 * np.clip(scaled, -3, 4)


def _equalised(values: Array, sample: Array) -> Array:
    """Histogram equalisation with a limited slope, or the noise of a large background would be stretched."""
    slopes = np.clip(np.histogram(sample, _BINS, (0, 1))[0] * _BINS / len(sample), 0.3, 2)
    levels = np.concatenate([[0], np.cumsum(slopes) / slopes.sum()])
    return sample_linear(levels, [values * _BINS]) + values - np.clip(values, 0, 1)
