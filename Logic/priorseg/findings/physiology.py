"""Uptake that is bright and yet no disease: urine, spilt tracer, the skull's vertex, and open growth plates."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from priorseg.bonescan.fitted_view import FittedView
from priorseg.bonescan.scan import VIEWS
from priorseg.core.sampling import sample_nearest
from priorseg.core.types import Array
from priorseg.findings.index import regions_under
from priorseg.findings.levels import ZONES, in_zones, zones
from priorseg.findings.normal import COARSE
from priorseg.findings.spots import HotSpot

_INJECTED, _SPILT_CONTRAST = ("distal humerus", "forearm", "hand"), 3.0
_GLOW, _RIM, _OFF_MIDLINE = 4, 6, 4  # elements of COARSE
_OVER_SACRUM, _IN_FRONT = 0.5, 0.3  # of the sacrum's area; the logarithm of the front's excess over the back's
_VERTEX_DEPTH, _VERTEX_HALF_WIDTH, _VERTEX_CONTRAST = 10, 12, 2.2  # elements of COARSE; times normal
_CAP = 1.5  # width over height
_BETWEEN_PLATES = ["femoral shaft", "ribs", "lumbar spine"]
_GROWING = 0.7  # in the logarithm of knees and shoulders over those
_SAME_ON_BOTH_SIDES = 0.4  # in the logarithm


@dataclass(frozen=True, eq=False)
class Physiology:
    """Masks on COARSE of this patient's `urine`, `kidneys` and `vertex`; and by view, of `growth` (empty in an adult).

    The `rim` is what is left around a bladder that was erased from the picture. A full one lies `over_sacrum`.
    """

    urine: Array
    rim: Array
    kidneys: Array
    vertex: Array
    growth: Array
    over_sacrum: bool

    @classmethod
    def of(cls, views: dict[str, FittedView], ratio: Array) -> Physiology:
        """`ratio` is the scan's `ratios`."""
        first = next(iter(views.values()))
        zone, organs = zones(first.model), first.organ_fit
        assert organs
        urine, rim = (ndimage.binary_dilation(m, iterations=n) for m, n in ((organs.urine, 2), (organs.erased, _RIM)))
        return cls(urine, rim, organs.labels > 1, _vertex(zone), _growth(ratio, zone), _over_sacrum(urine, ratio, zone))

    @property
    def glow(self) -> Array:
        """Where urine brightens the bones around it."""
        return ndimage.binary_dilation(self.urine, iterations=_GLOW) | self.rim | self.kidneys

    def explains(self, spot: HotSpot, view: FittedView) -> bool:
        places = view.places_in(COARSE, *spot.where)
        normal = self.growth[VIEWS.index(spot.view)]
        # A pubic lesion may touch the bladder, but lies to one side; a sacral one is brighter from behind.
        if abs(places[1].mean() - (COARSE[1] - 1) / 2) < _OFF_MIDLINE:
            sacral = (spot.view == VIEWS[1]) & in_zones(zones(view.model)[1], "sacrum")
            height, width = np.ptp(places, axis=1)
            cap = spot.contrast < _VERTEX_CONTRAST or width > _CAP * height
            normal = normal | self.rim | (self.urine & ~sacral) | (self.vertex & cap)
        return bool(sample_nearest(normal, places).mean() > 0.5) or _is_spilt_tracer(spot, view)


def _is_spilt_tracer(spot: HotSpot, view: FittedView) -> bool:
    """Whether a spot is very bright, and on the lower arm or off the skeleton: an injection site, or a stain."""
    if spot.contrast < _SPILT_CONTRAST:
        return False
    arms = [region.label for region in view.model.regions if region.bone in _INJECTED]
    return bool(np.isin(regions_under(spot, view), [0, *arms]).mean() > 0.5)


def _over_sacrum(urine: Array, ratio: Array, zone: Array) -> bool:
    """A diseased sacrum may pass for the bladder's top, but it gains most from behind, and urine from the front."""
    sacrum = in_zones(zone[1], "sacrum")
    in_front = (ratio[0] - ratio[1])[sacrum & urine]
    return bool(len(in_front) > _OVER_SACRUM * sacrum.sum() and np.median(in_front) > _IN_FRONT)


def _vertex(zone: Array) -> Array:
    """The camera sees the top of the skull edge on, so it is bright wherever the bone is a little thick."""
    rows, columns = np.indices(COARSE)
    top = in_zones(zone, "skull").any((0, 2)).argmax()
    return (rows < top + _VERTEX_DEPTH) & (np.abs(columns - (COARSE[1] - 1) / 2) < _VERTEX_HALF_WIDTH)


def _growth(ratio: Array, zone: Array) -> Array:
    """In a child, whose knees and shoulders are all bright: what is alike on both sides, off the skull and spine."""
    both = np.minimum(ratio, ratio[..., ::-1])
    knees, shoulders, rest = (
        values[in_zones(zone, *names) & ~np.isnan(values)]
        for values, names in ((both, ["distal femur"]), (both, ["humerus"]), (ratio, _BETWEEN_PLATES))
    )
    seen = min(len(knees), len(shoulders), len(rest)) > 0
    if not seen or min(np.quantile(knees, 0.75), np.quantile(shoulders, 0.9)) - np.median(rest) < _GROWING:
        return np.zeros(ratio.shape, bool)
    other_side = ndimage.maximum_filter(np.nan_to_num(ratio[..., ::-1], nan=-9), (1, 5, 5))
    trunk = np.isin(zone, range(ZONES.index("sternum") + 1))
    return ~trunk & (ratio < other_side + _SAME_ON_BOTH_SIDES)
