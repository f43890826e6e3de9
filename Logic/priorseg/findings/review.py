"""A scan's findings, and a person's corrections to them."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import SimpleITK as sitk

from priorseg.bonescan.fitted_view import FittedView
from priorseg.bonescan.model import SkeletonModel
from priorseg.bonescan.scan import BoneScan
from priorseg.core.conversion import labels_on, to_image
from priorseg.core.errors import InputError, one_of
from priorseg.core.grid import Grid
from priorseg.core.result import Verdict
from priorseg.core.types import Array
from priorseg.findings.decisions import FLAGGED, MARKS, UNUSABLE, Decision, renumbered
from priorseg.findings.detection import pairs
from priorseg.findings.index import DEFAULT_WEIGHTS, BoneScanIndex, bone_scan_index, regions_under, weight_table
from priorseg.findings.spots import HotSpot, grown, measured, painted

SECOND_VIEW = 10_000
"""Added to a lesion's number, it names the spot in the lesion's second view. No lesion's own is as high."""
_SAME_SPOT = 0.3  # of the smaller


@dataclass(frozen=True, eq=False)
class Findings:
    """`spots` holds every candidate, accepted or not.

    Each edit returns new findings, whose tables and index follow it. The `verdict` is on the fit and the index.
    `signed_off` says that a person has confirmed the whole scan. `scan_probability`, that the scan shows any
    metastasis, is the model's and ignores the review; findings stored without it have None.

    A lesion has one number, which every edit takes and which is the `number` of its first spot too. `mark` is a
    reader's word on the scan, one of MARKS or empty. `numbered_with` is the patient whose other scans number their
    lesions alike. `name` says which scan it is, where that is known.
    """

    scan: BoneScan
    views: dict[str, FittedView]
    spots: tuple[HotSpot, ...]
    verdict: Verdict
    weights: str = DEFAULT_WEIGHTS
    signed_off: bool = False
    scan_probability: float | None = None
    mark: str = ""
    decisions: tuple[Decision, ...] = ()
    numbered_with: str = ""
    name: str = ""

    def __post_init__(self) -> None:
        seen: Counter[int] = Counter()
        spots = []
        for spot in self.spots:
            number = spot.lesion + SECOND_VIEW * seen[spot.lesion]
            seen[spot.lesion] += 1
            spots.append(spot if spot.number == number else replace(spot, number=number))
        object.__setattr__(self, "spots", tuple(spots))

    @property
    def model(self) -> SkeletonModel:
        return next(iter(self.views.values())).model

    @property
    def lesions(self) -> tuple[HotSpot, ...]:
        """The accepted spots. A lesion that shows in both views has two."""
        return tuple(spot for spot in self.spots if spot.accepted)

    @property
    def lesion_count(self) -> int:
        return len({spot.lesion for spot in self.lesions})

    @property
    def usable(self) -> bool:
        """Whether the skeleton was found, and no reader has ruled the scan out."""
        return self.verdict.status != "failed" and self.mark != UNUSABLE

    @cached_property
    def index(self) -> BoneScanIndex:
        """Its total is NaN when the scan is not `usable`, lest that be read as a clear scan."""
        index = bone_scan_index(self.lesions, self.views, self.model, self.weights)
        return index if self.usable else replace(index, total=math.nan)

    @property
    def reviewed(self) -> bool:
        """Whether a person has confirmed the scan, or has decided on every suspected lesion."""
        return self.signed_off or (any(s.reviewed for s in self.spots) and all(s.reviewed for s in self.lesions))

    @property
    def review_note(self) -> str:
        if self.reviewed:
            return "reviewed by a person"
        return "partly reviewed by a person" if any(s.reviewed for s in self.spots) else "not reviewed by a person"

    def summary(self) -> str:
        if self.verdict.status == "failed":
            return "There is no Bone Scan Index, because the skeleton was not found."
        if self.mark == UNUSABLE:
            return "There is no Bone Scan Index, because a reader marked the scan as unusable."
        count = f"{self.lesion_count} suspected lesion{'' if self.lesion_count == 1 else 's'}"
        return f"Bone Scan Index {self.index.total:.2f}% ({self.weights} weights), {count}, {self.review_note}."

    def region_of(self, spot: HotSpot) -> str:
        """The name of the region that holds most of the spot."""
        under = regions_under(spot, self.views[spot.view])
        label = np.bincount(under[under > 0], minlength=1).argmax()
        return next((region.name for region in self.model.regions if region.label == label), "outside the skeleton")

    def lesion_image(self, view: str) -> sitk.Image:
        """The numbers of the accepted lesions, on the view's grid."""
        grid = self._grid(view)
        return to_image(painted(self.lesions, view, grid.shape), grid)

    def spot(self, number: int) -> HotSpot:
        for spot in self.spots:
            if spot.number == number:
                return spot
        raise InputError(f"There is no lesion {number}; take a number from the column 'lesion'.")

    def spot_at(self, view: str, x: float, y: float) -> HotSpot | None:
        """The spot that covers this column and row; an accepted one, if there are several."""
        there = [spot for spot in self.spots if spot.view == view and spot.covers(round(x), round(y))]
        return max(there, key=lambda spot: spot.accepted, default=None)

    def with_decision(self, number: int, accepted: bool) -> Findings:
        """Accept or reject a lesion, in both views."""
        lesion = self.spot(number).lesion
        spots = (replace(s, accepted=accepted, reviewed=True) if s.lesion == lesion else s for s in self.spots)
        return replace(self, spots=tuple(spots))

    def with_spot_at(self, view: str, x: float, y: float) -> Findings:
        """Accept the candidate at this column and row, or else grow a new lesion there."""
        shape = self._grid(view).shape
        if not (-0.5 < x < shape[1] - 0.5 and -0.5 < y < shape[0] - 0.5):
            raise InputError(f"The point lies outside the {view} view; place it on the hot spot.")
        if present := self.spot_at(view, x, y):
            return self.with_decision(present.number, True)
        row, column = round(y), round(x)
        # A candidate beside the point may be this lesion, badly outlined. It must not leave it a sliver.
        decided = [spot for spot in self.spots if spot.accepted or spot.reviewed]
        whole = painted([self._grown(view, row, column, decided)], view, shape) > 0
        for spot in (spot for spot in self.spots if spot.view == view and spot not in decided):
            if whole[spot.where].sum() >= _SAME_SPOT * min(len(spot.pixels), int(whole.sum())):
                return self.with_outline(spot.number, whole).with_decision(spot.lesion, True)
        added = self._grown(view, row, column, self.spots)
        paired = {spot.lesion for spot in self.spots if spot.view == view}
        partner = pairs([added, *(s for s in self.spots if s.lesion not in paired)], self.views).get(added.number)
        if partner:
            added = replace(added, lesion=self.spot(partner).lesion)
        return replace(self, spots=(*self.spots, added)).with_decision(added.lesion, True)

    def with_outline(self, number: int, mask: Array, view: str | None = None) -> Findings:
        """Give a lesion the extent of `mask`, (rows, columns), which it takes from others. An empty mask removes it.

        That is in `view`, or else in the view of the spot that has this `number`.
        """
        own = self.spot(number)
        if view is not None:
            there = [spot for spot in self.spots if (spot.lesion, spot.view) == (own.lesion, view)]
            if not there:
                raise InputError(f"Lesion {own.lesion} does not show in the {view} view; add it there first.")
            own = there[0]
        mask = np.asarray(mask) != 0
        if mask.shape != self._grid(own.view).shape:
            raise InputError(f"The outline has shape {mask.shape}; give a mask of the whole {own.view} view.")
        spots = []
        for spot in self.spots:
            if spot is own or (spot.view == own.view and mask[spot.where].any()):
                extent = mask if spot is own else (painted([spot], spot.view, mask.shape) > 0) & ~mask
                if extent.any():
                    new = measured(self.views[spot.view], extent)
                    spot = replace(spot, x=new.x, y=new.y, pixels=new.pixels, contrast=new.contrast, excess=new.excess)
                    spots.append(replace(spot, reviewed=spot.reviewed or spot.number == own.number))
            else:
                spots.append(spot)
        return replace(self, spots=tuple(spots))

    def with_labels(self, view: str, labels: sitk.Image | Array) -> Findings:
        """Use corrected region labels for one view: an image, or an array (rows, columns)."""
        grid = self._grid(view)
        values = labels_on(grid, labels) if isinstance(labels, sitk.Image) else np.asarray(labels)
        if (
            values.shape != grid.shape
            or not np.isin(values, [0, *(region.label for region in self.model.regions)]).all()
        ):
            raise InputError(
                f"The {view} regions must have their view's size and only the labels of regions.csv; correct them."
            )
        corrected = replace(self.views[view], given_regions=to_image(values.astype(np.uint8), grid))
        return replace(self, views=self.views | {view: corrected})

    def with_weights(self, name: str) -> Findings:
        return replace(self, weights=weight_table(name))

    def with_number(self, number: int, new: int) -> Findings:
        """Give a lesion another number, as it has at an earlier visit. A lesion that had that one gets this one's."""
        if not 0 < new < SECOND_VIEW:
            raise InputError(f"A lesion cannot have the number {new}; give one from 1 to {SECOND_VIEW - 1}.")
        lesion = self.spot(number).lesion
        return replace(self, spots=renumbered(self.spots, {lesion: new, new: lesion}))

    def renumbered(self, numbers: Mapping[int, int]) -> Findings:
        """As if the lesions had always had these numbers, by their present ones."""
        decisions = tuple(decision.renumbered(numbers) for decision in self.decisions)
        return replace(self, spots=renumbered(self.spots, numbers), decisions=decisions)

    def with_mark(self, mark: str) -> Findings:
        if mark:
            one_of(mark, MARKS, "mark")
        return replace(self, mark=mark)

    def without_lesions(self) -> Findings:
        """Reject every lesion, and confirm the scan as normal."""
        spots = tuple(replace(spot, accepted=False) for spot in self.confirmed().spots)
        return replace(self.confirmed(), spots=spots)

    def confirmed(self) -> Findings:
        """Record that a person agrees with every decision as it stands."""
        spots = tuple(replace(spot, reviewed=spot.reviewed or spot.accepted) for spot in self.spots)
        return replace(self, spots=spots, signed_off=True, mark="" if self.mark == FLAGGED else self.mark)

    def _grown(self, view: str, row: int, column: int, others: Sequence[HotSpot]) -> HotSpot:
        """A spot that holds this pixel and none of the `others`', with the next number."""
        spot = grown(self.views[view], row, column, painted(others, view, self._grid(view).shape) > 0)
        number = 1 + max((spot.lesion for spot in self.spots), default=0)
        pixels = np.unique(np.vstack([spot.pixels, [row, column]]), axis=0)
        return replace(spot, number=number, lesion=number, view=view, pixels=pixels)

    def _grid(self, view: str) -> Grid:
        if view not in self.scan.views:
            raise InputError(f"The scan has no '{view}' view; choose {' or '.join(self.scan.views)}.")
        return self.views[view].grid
