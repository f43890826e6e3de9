"""A cone beam's shading: scatter darkens it by hundreds of units over centimetres, but leaves local contrast."""

import numpy as np

from priorseg.core.grid import Grid
from priorseg.core.image import Image
from priorseg.core.intensities import BOWEL, pockets_of
from priorseg.core.sampling import resize, smooth
from priorseg.core.types import Array

DARKEST_SHADE = -700.0
"""The fewest Hounsfield units that tissue shows in a cone beam."""
SOFT_DEPARTURE = 120.0
"""Hounsfield units within which fat and muscle lie of their local mean."""
TISSUE_REACH = 10.0
"""The Gaussian sigma, in mm, of that mean."""
_GAS_DEPARTURE = -200.0
_WIDE = 20.0  # mm: the sigma of the first local means, which tell gas and bone
_GAS_HALO = 3.0  # mm; gas moves during a cone beam's minute
_RIM = 12.0  # mm: a sigma, so the rim is about twice as wide


def without_shading(image: Image) -> Image:
    """A CT or cone beam as its departure in HU from the soft tissue around, with pockets of gas filled."""
    return tissue_and_gas(image)[0]


def tissue_and_gas(image: Image) -> tuple[Image, Array]:
    """The image `without_shading`, and the HU by which its pockets of gas (*shape) were darker than their filling.

    The mask also loses what is dark at the rim of the field, since a truncated body fades there like skin.
    """
    values, grid = image.grey().values.astype(np.float32), image.grid
    seen = np.ones_like(values) if image.mask is None else image.mask.astype(np.float32)
    body = seen * (values > DARKEST_SHADE)
    rough = values - local_mean(values, body, grid, _WIDE)
    rough = values - local_mean(values, body * (np.abs(rough) < 2 * SOFT_DEPARTURE), grid, _WIDE)
    gas = rough < _GAS_DEPARTURE
    if image.mask is not None:
        dark_rim = gas & (_spread(1 - seen, grid, _RIM) > 0.02)
        seen *= 1 - np.minimum(4 * _spread(dark_rim, grid, _RIM / 2), 1)
    soft = seen * ~gas * (rough < SOFT_DEPARTURE)
    pocket = np.minimum(3 * smooth(pockets_of(gas, grid), _GAS_HALO / grid.spacing), 1)
    departure = values - local_mean(values, soft * (1 - pocket), grid, TISSUE_REACH)
    depth = pocket * (BOWEL - departure) * seen
    return Image((departure * seen + depth)[None], grid, None if image.mask is None else seen), depth


def local_mean(values: Array, weight: Array, grid: Grid, sigma: float) -> Array:
    """Under `weight` and a Gaussian of `sigma` mm; far from any weight, the mean of all."""
    total, count = _spread(np.stack([values * weight, weight]), grid, sigma, enlarged=False)
    overall = total.sum() / (count.sum() + 1e-9)
    return resize((total + 1e-4 * overall) / (count + 1e-4), grid.shape)


def _spread(values: Array, grid: Grid, sigma: float, *, enlarged: bool = True) -> Array:
    """A wide Gaussian, taken at a resolution to suit it."""
    coarse = resize(values, grid.shape_at(sigma / 2), 2.0)
    return resize(coarse, grid.shape) if enlarged else coarse
