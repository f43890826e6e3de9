"""Finding a scan's hot spots, and pairing those that show one lesion from both sides."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from priorseg.bonescan.atlas_space import SPACING
from priorseg.bonescan.fitted_view import FittedView
from priorseg.bonescan.scan import VIEWS
from priorseg.core.types import Array
from priorseg.findings.candidates import Candidates
from priorseg.findings.normal import AtlasScan
from priorseg.findings.physiology import Physiology
from priorseg.findings.spots import HotSpot, by_lesion, grown, ramp

WORTH_REVIEW = 0.2  # of the threshold
_SURE = 0.55  # of the way from the threshold to certainty: from there a lesion counts in full
_BESIDE, _OUTSHINING = 40.0, 4.0  # mm between two peaks, and the ratio of their excesses
_PAIRING = 12.0  # mm between two centres, beyond half the larger spot's radius


def outlined_spots(
    views: dict[str, FittedView], scan: AtlasScan, candidates: Candidates, probabilities: Array, least: float
) -> list[HotSpot]:
    """Paired spots of the candidates that reach `least`. One inside a likelier spot is part of that spot."""
    taken = {name: np.zeros(view.grid.shape, bool) for name, view in views.items()}
    spots: list[HotSpot] = []
    for index in np.argsort(-probabilities, kind="stable")[: int((probabilities >= least).sum())]:
        name = VIEWS[candidates.views[index]]
        row, column = np.rint(scan.pixels[name][(slice(None), *candidates.places[:, index])]).astype(int)
        if views[name].is_scanned(np.array([row, column])) and not taken[name][row, column]:
            spot = grown(views[name], row, column, taken[name])
            if any(_outshines(other, spot, views[name]) for other in spots if other.view == name):
                continue
            spots.append(replace(spot, number=len(spots) + 1, view=name, probability=float(probabilities[index])))
            taken[name][spots[-1].where] = True
    partners = pairs(spots, views)
    firsts = [min(spot.number, partners.get(spot.number, spot.number)) for spot in spots]
    lesions = np.unique(firsts, return_inverse=True)[1] + 1
    return [replace(spot, lesion=int(lesion)) for spot, lesion in zip(spots, lesions, strict=True)]


def _outshines(bright: HotSpot, faint: HotSpot, view: FittedView) -> bool:
    """The classifier sees a spot's surroundings, so a ripple beside a lesion borrows some of its probability."""
    gap = view.pixel * np.hypot(bright.x - faint.x, bright.y - faint.y)
    return bool(gap < _BESIDE and bright.excess > _OUTSHINING * faint.excess)


def unexplained(spots: Sequence[HotSpot], views: dict[str, FittedView], physiology: Physiology) -> list[HotSpot]:
    """The spots whose lesions are not normal uptake, judged in the view where each is brighter."""
    normal = {n for n, (spot, *_) in by_lesion(spots).items() if physiology.explains(spot, views[spot.view])}
    return [spot for spot in spots if spot.lesion not in normal]


def decided(spots: Sequence[HotSpot], threshold: float) -> tuple[HotSpot, ...]:
    """Accept the lesions that reach `threshold` in either view. A lesion's share rises from nothing at the threshold.

    An accepted lesion keeps its fainter spot only if that reaches the threshold too; else it does not show there.
    """
    lesions = by_lesion(spots)
    best = {lesion: max(spot.probability or 0 for spot in own) for lesion, own in lesions.items()}
    sure = threshold + _SURE * (1 - threshold)
    return tuple(
        replace(spot, accepted=best[spot.lesion] >= threshold, share=ramp(best[spot.lesion], threshold, sure))
        for spot in spots
        if spot is lesions[spot.lesion][0] or not (spot.probability or 0) < threshold <= best[spot.lesion]
    )


def pairs(spots: Sequence[HotSpot], views: dict[str, FittedView]) -> dict[int, int]:
    """By spot number, the spot at the same place in the other view. Earlier spots choose first."""
    if not spots:
        return {}
    centres = SPACING * np.array([views[s.view].places(*np.rint(s.pixels.mean(0)).astype(int)) for s in spots])
    radii = np.array([views[s.view].pixel * np.sqrt(len(s.pixels) / np.pi) for s in spots])
    front = np.array([spot.view == VIEWS[0] for spot in spots])
    gaps = np.linalg.norm(centres[:, None] - centres, axis=-1) / (_PAIRING + np.maximum.outer(radii, radii) / 2)
    gaps[front[:, None] == front] = np.inf
    partners = {}
    for index, spot in enumerate(spots):
        other = gaps[index].argmin()
        if gaps[index, other] < 1:
            partners[spot.number], partners[spots[other].number] = spots[other].number, spot.number
            gaps[[index, other]] = gaps[:, [index, other]] = np.inf
    return partners
