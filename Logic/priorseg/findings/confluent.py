"""Disease that fills much of a bone, which is judged against the bone's healthy level and not its surroundings."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from scipy import ndimage

from priorseg.bonescan.fitted_view import FittedView
from priorseg.bonescan.scan import VIEWS
from priorseg.core.sampling import sample_nearest, smooth
from priorseg.core.types import Array, Box
from priorseg.findings.levels import MARROW, ZONES, in_zones, of_both_views, on_zones
from priorseg.findings.physiology import Physiology
from priorseg.findings.spots import HotSpot, painted, ramp

# Excesses are logarithms of uptake over the lower quartile of a healthy bone. Each pair is the start and end of a ramp.
_MEDIAN, _LEAST_EXCESS = 0.1, 0.25  # of a healthy bone, and of a diseased one
_WHOLE_BONE = (0.33, 0.47)  # the bone's own lower quartile
_OFTEN_BRIGHT = {"face": ("ribs", 0.2, -0.2), "skull": ("face", 0.9, -0.3), "femoral shaft": ("proximal femur", 0.2, 0)}
"""Disease that fills one of these fills another bone first. How much more it must gain without that, and with it."""
_PATCH, _HIGHEST = (0.75, 0.9), 1.4  # the plateau of a part of a bone
_DARKEST, _OWN_LEVEL = 0.17, (-0.6, 0.6)  # a share of the skull, and how far its excess strays in health
_ELEMENT = 36  # mm², of COARSE
_AREA = (70, 130)  # elements. Smaller patches are hot spots...
_WIDESPREAD, _SMALLEST = (0.0085, 0.015), 8  # ...unless this share of the bones is diseased, which hides hot spots
_AMONG_OTHERS, _HOT_SKULL = 0.2, 0.45  # a patch may then be this much fainter; else, in a skull, this much brighter
_INTENSE, _SKIRT, _BEYOND = 3.3, 12.0, (0.1, 0.3)  # times normal; mm around such a spot; a patch's share beyond that
_FAINT_SKIRT, _FOCAL = 20.0, (0.03, 0.045)  # mm around any spot, while patches cover under this share of the bones


def patches(
    ratio: Array, zone: Array, levels: Array, healthy: Array, physiology: Physiology, linear: bool
) -> tuple[Array, Array]:
    """The diseased parts, (2, *COARSE): the share in which each element counts, and its excess over health.

    `levels` and `healthy` (2, zones) are each zone's lower quartile of `ratio`, and what that would be in health.
    Small patches are believed only on a `linear` scale, and none where urine makes the body bright anyway.
    """
    excess = smooth(np.nan_to_num(ratio - on_zones(healthy, zone)) * ~physiology.growth, [0.5, 0.5])
    bright_anyway = physiology.glow
    marrow, skull = in_zones(zone, *MARROW), in_zones(zone, "skull", "face")
    whole = _whole_bones(np.nan_to_num(of_both_views(levels - healthy)))
    whole = whole[zone] * marrow
    # A healthy skull may be bright or faint, so its own darkest part is the measure of its patches.
    own_level = _quantiles(excess, np.where(skull, zone, -1), _DARKEST)
    excess = (excess - (1 - whole) * own_level.clip(*_OWN_LEVEL)) * marrow
    peaks = smooth(ndimage.maximum_filter(excess, (1, 5, 5)), [0.7, 0.7])
    plateau = peaks.clip(max=_HIGHEST)
    # A patch's edge is half way up to its plateau. A wholly raised bone is one plateau, and less is enough.
    top = np.maximum(plateau, whole * _quantiles(plateau, np.where(whole > 0, zone, -1), 0.5))
    inside = excess > (np.log(0.55 * np.exp(_MEDIAN) + 0.45 * np.exp(top)) - 0.2 * whole).clip(_LEAST_EXCESS)
    telling = marrow & ~bright_anyway
    telling[0] &= ~in_zones(zone[0], "ribs")  # cartilage is bright all over once it calcifies
    # In the young, the ends of long bones are bright on both sides.
    growing = in_zones(zone, "humerus", "femoral shaft") & ndimage.maximum_filter(inside[..., ::-1], (1, 5, 5))
    evidence = inside & telling & ~skull & ~growing & (excess > peaks - np.log(2))
    sizes = [_pieces(part)[1] for part in evidence * np.interp(plateau, _PATCH, (0, 1))]
    others = sum(own.sum() - own.max() for own in sizes)  # one tumour is not many
    diseased = others / max(int((telling & ~skull).sum()), 1)
    widespread = linear * ramp(diseased, *_WIDESPREAD)
    plateau += _AMONG_OTHERS * widespread * (telling & ~growing) - skull * _HOT_SKULL * (1 - 0.85 * widespread)
    parts = inside * ~bright_anyway * np.interp(plateau, _PATCH, (0, 1))
    for part, tells in zip(parts, telling, strict=True):
        pieces, areas = _pieces(part, tells)
        part *= np.interp(areas, _AREA, (widespread, 1))[pieces]
    hidden = bright_anyway & in_zones(zone, "ischium and pubis") | physiology.over_sacrum & in_zones(zone, "sacrum")
    whole *= np.where(hidden, widespread, 1)
    return np.maximum(parts, inside * whole).astype(np.float32), excess


def _pieces(shares: Array, counted: Array | bool = True) -> tuple[Array, Array]:
    """One view's connected pieces by number, and the sum of the `counted` shares in each."""
    pieces = ndimage.label(shares > 0)[0]
    return pieces, np.bincount(pieces.ravel(), (shares * counted).ravel())


def _quantiles(values: Array, zone: Array, share: float) -> Array:
    """Each element's zone's, in its view."""
    found = np.zeros_like(values)
    for index in np.unique(zone[zone >= 0]):
        for view, own in enumerate(zone == index):
            found[view][own] = np.quantile(values[view][own], share) if own.any() else 0
    return found


def _whole_bones(raised: Array) -> Array:
    """By zone, the share in which it counts as a whole."""
    whole = np.interp(raised, _WHOLE_BONE, (0, 1))
    for name, (beside, alone, together) in _OFTEN_BRIGHT.items():
        allowance = np.interp(whole[ZONES.index(beside)], (0, 1), (alone, together))
        whole[ZONES.index(name)] = ramp(raised[ZONES.index(name)] - allowance, *_WHOLE_BONE)
    return whole


def with_confluent(
    spots: Sequence[HotSpot], views: dict[str, FittedView], shares: Array, heights: Array, zone: Array
) -> tuple[HotSpot, ...]:
    """Add a lesion for each region that has `patches`. Sure hot spots within stay as they are; others join it."""
    if not shares.any():
        return tuple(spots)
    maps = {name: _on_view(view, shares, heights, zone) for name, view in views.items()}
    within = {spot.number: float(maps[spot.view][0][spot.where].mean()) for spot in spots}
    kept = [
        replace(spot, share=max(spot.share, within[spot.number]))
        for spot in spots
        if spot.accepted or within[spot.number] < 0.1
    ]
    focal = 1 - ramp(float(shares[in_zones(zone, *MARROW)].mean()), *_FOCAL)
    found = [spot for name, view in views.items() for spot in _by_region(view, maps[name], kept, focal)]
    lesions = np.unique([spot.lesion for spot in found], return_inverse=True)[1]
    first, first_lesion = (1 + max((getattr(spot, name) for spot in spots), default=0) for name in ("number", "lesion"))
    return *kept, *(replace(s, number=first + k, lesion=first_lesion + int(lesions[k])) for k, s in enumerate(found))


def _on_view(view: FittedView, shares: Array, heights: Array, zone: Array) -> Array:
    """(2, rows, columns). The coarse maps are first widened past their bones, whose outlines the view has finely."""
    index = VIEWS.index(view.name)
    own = np.stack([shares[index], heights[index]])
    outside = (zone[index] < 0) | (zone[index] >= len(MARROW))
    own = np.where(outside, ndimage.maximum_filter(own, (1, 3, 3)), own)
    found = np.zeros((2, *view.grid.shape), np.float32)
    found[:, view.box[0], view.box[1]] = sample_nearest(own, view.places_in(own.shape[1:], *np.ogrid[view.box]))
    return found


def _without_skirts(shares: Array, view: FittedView, spots: Sequence[HotSpot], focal: float) -> Array:
    """The camera's blur draws a skirt round an intense spot. A small patch that is little more than that is dropped.

    So far as the disease is `focal`, so is the faint skirt of any spot. Among many patches, that is mostly their edge.
    """
    own = [spot for spot in spots if spot.view == view.name and spot.accepted and shares[spot.where].any()]
    intense = painted([spot for spot in spots if spot.contrast > _INTENSE], view.name, shares.shape) > 0
    if not (intense.any() or (focal and own)):
        return shares
    counted = ~ndimage.maximum_filter(intense, 2 * round(_SKIRT / view.pixel) + 1) * 1.0
    for spot in own if focal else []:
        window, skirt = _faint_skirt(spot, view)
        counted[window][skirt] *= 1 - focal
    pieces, beyond = _pieces(shares, counted)
    sizes = np.bincount(pieces.ravel(), shares.ravel()).clip(1e-9)
    large = np.interp(sizes * view.pixel**2 / _ELEMENT, _AREA, (0, 1))
    return shares * np.maximum(large, np.interp(beyond / sizes, _BEYOND, (0, 1)))[pieces]


def _faint_skirt(spot: HotSpot, view: FittedView) -> tuple[Box, Array]:
    """A window of the view, and in it the spot and what lies near it and under half its height."""
    reach = round(_FAINT_SKIRT / view.pixel)
    corner = (spot.pixels.min(0) - reach).clip(0)
    window = tuple(map(slice, corner, spot.pixels.max(0) + reach + 1))
    uptake = view.smoothed[window]
    own = np.zeros(uptake.shape, bool)
    own[tuple((spot.pixels - corner).T)] = True
    half_way = uptake[own].max() * (1 + 1 / max(spot.contrast, 1)) / 2
    return window, own | (ndimage.maximum_filter(own, 2 * reach + 1) & (uptake < half_way))


def _by_region(view: FittedView, maps: Array, others: Sequence[HotSpot], focal: float) -> Iterator[HotSpot]:
    """Each spot's `lesion` is its region's label."""
    shares, heights = _without_skirts(maps[0], view, others, focal), maps[1]
    rows, columns = np.nonzero((shares > 0) & (painted(others, view.name, shares.shape) == 0))
    labels = view.region_labels[rows, columns]
    for region in view.model.regions:
        at = rows[labels == region.label], columns[labels == region.label]
        if region.bone in MARROW and shares[at].sum() * view.pixel**2 > _ELEMENT * _SMALLEST:
            uptake, contrast = view.smoothed[at], float(np.exp(heights[at].mean()))
            y, x = (int(along[uptake.argmax()]) for along in at)
            excess = float(uptake.mean()) * (1 - 1 / contrast)
            spot = HotSpot(0, region.label, view.name, x, y, np.column_stack(at), contrast, excess, None, True)
            yield replace(spot, share=float(shares[at].mean()), confluent=True)
