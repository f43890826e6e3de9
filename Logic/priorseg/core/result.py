"""What every job gives: whether it can be trusted and why, its measures, and what a person made of it."""

from __future__ import annotations

import copy
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from typing import Any, Literal, Self

import PIL.Image
import SimpleITK as sitk

from priorseg.core.planes import flat_grid
from priorseg.core.structures import Structures

type Status = Literal["ok", "review", "failed"]
type Checks = Mapping[str, object]
"""Sentences, each with whether it holds."""
_BY_SEVERITY: tuple[Status, ...] = ("ok", "review", "failed")


@dataclass(frozen=True)
class Verdict:
    """`reasons` say why the status is not "ok". `remarks` are worth knowing, but call for nothing."""

    status: Status = "ok"
    reasons: tuple[str, ...] = ()
    remarks: tuple[str, ...] = ()

    @classmethod
    def of(cls, doubts: Checks, *, failures: Checks | None = None, remarks: Checks | None = None) -> Verdict:
        """A failure makes the rest moot."""
        failed, doubted, noted = (
            tuple(sentence for sentence, holds in (checks or {}).items() if holds)
            for checks in (failures, doubts, remarks)
        )
        return cls("failed", failed) if failed else cls("review" if doubted else "ok", doubted, noted)

    @classmethod
    def worst(cls, parts: Sequence[tuple[str, Verdict]]) -> Verdict:
        """Of several parts, each with the words that go before its sentences."""
        return cls(
            max((verdict.status for _, verdict in parts), key=_BY_SEVERITY.index),
            tuple(prefix + reason for prefix, verdict in parts for reason in verdict.reasons),
            tuple(prefix + remark for prefix, verdict in parts for remark in verdict.remarks),
        )


@dataclass(frozen=True)
class Review:
    """A person's word on a whole result, with its `time` in ISO 8601."""

    reader: str
    accepted: bool
    note: str
    time: str


@dataclass(frozen=True, eq=False, kw_only=True)
class Result:
    """`measured` is what the method recorded as it ran. `overlay()` draws the picture on which to check it."""

    verdict: Verdict
    seconds: float
    settings: dict[str, Any]
    measured: dict[str, Any]
    overlay: Callable[[], PIL.Image.Image] = field(repr=False)
    review: Review | None = None

    @property
    def status(self) -> Status:
        return self.verdict.status

    @property
    def reasons(self) -> tuple[str, ...]:
        return self.verdict.reasons

    @property
    def remarks(self) -> tuple[str, ...]:
        return self.verdict.remarks

    @property
    def measures(self) -> dict[str, Any]:
        """The figures in result.json: those `measured`, and those that follow from the result as it now stands."""
        return self.measured

    def with_review(self, reader: str, *, accepted: bool = True, note: str = "") -> Self:
        """The result with a person's word on it, given now. `status` stays that of the checks."""
        now = datetime.now().astimezone().isoformat(timespec="seconds")
        return self.having(review=Review(reader, accepted, note, now))

    def having(self, **values: Any) -> Self:
        """Like `dataclasses.replace`, but it keeps what is made on first use, and can supply that too."""
        other = copy.copy(self)
        vars(other).update(values)
        return other


@dataclass(frozen=True, eq=False, kw_only=True)
class Segmentation(Result):
    """A result that outlines `structures` on its image's grid."""

    structures: Structures = field(repr=False)

    @cached_property
    def labels(self) -> sitk.Image:
        return self.structures.labels()

    @property
    def volumes(self) -> dict[int, float]:
        """By label, in ml; in 2D, areas in mm²."""
        grid = flat_grid(self.structures.grid)
        voxel = grid.voxel_volume / (1000 if grid.ndim == 3 else 1)
        return {one.value: one.voxels * voxel for one in self.structures}
