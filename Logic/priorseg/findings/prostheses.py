"""A hip or leg that shows next to nothing, as at a prosthesis. Beside it, the healthy side would pass for a lesion."""

from dataclasses import replace

import numpy as np
from scipy import ndimage

from priorseg.core.sampling import resize, smooth
from priorseg.core.types import Array
from priorseg.findings.levels import in_zones
from priorseg.findings.normal import FINE, AtlasScan, NormalUptake

_BONES = ("ilium", "ischium and pubis", "proximal femur", "femoral shaft", "distal femur", "lower leg")
_COLD = (0.6, 0.9)  # in the logarithm, below both the other side and the rest of these bones, in each view
_MARGIN = 9  # elements of COARSE, across


def without_cold_bone(scan: AtlasScan, ratio: Array, zone: Array, normal: NormalUptake) -> tuple[AtlasScan, Array]:
    """The scan and its `ratios`, with such a part raised to the normal uptake of this patient's other bones."""
    bones = in_zones(zone, *_BONES) & ~np.isnan(ratio)
    shown = bones.any((1, 2))
    if not shown.any():
        return scan, ratio
    medians = [np.median(own[at]) if at.any() else 0 for own, at in zip(ratio, bones, strict=True)]
    level = np.array(medians, np.float32)[:, None, None]
    departure = smooth(np.nan_to_num(ratio - level), [1.5, 1.5])
    coldness = (departure[..., ::-1].clip(max=0) - departure)[shown].min(0) * bones.any(0)
    if coldness.max() <= _COLD[0]:
        return scan, ratio
    share = smooth(ndimage.maximum_filter(np.interp(coldness, _COLD, (0, 1)).astype(np.float32), _MARGIN), [1, 1])
    lacking = (np.log1p(np.expm1(normal.mean) * np.exp(level)) - scan.levels).clip(0) * scan.scanned
    return replace(scan, levels=scan.levels + resize(share, FINE) * lacking), ratio + share * (level - ratio).clip(0)
