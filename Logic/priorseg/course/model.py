"""A treatment course: from a plan's structures to every later day's."""

from __future__ import annotations

import time
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import SimpleITK as sitk

from priorseg.appearance.matches import MATCHES
from priorseg.core.errors import InputError, one_of
from priorseg.core.image import Image
from priorseg.core.intensities import in_hounsfield_units
from priorseg.core.progress import Progress, part
from priorseg.core.result import Verdict
from priorseg.core.structures import Structures, as_structures, listing
from priorseg.core.threads import one_blas_thread
from priorseg.course import storage
from priorseg.course.learning import LearnedDay, checksum_of, learned_day, organs_with, voted
from priorseg.course.motion import RegisteredDay
from priorseg.course.names import matched, named_apart
from priorseg.course.organs import PlannedOrgan, organs_of
from priorseg.course.placing import Placement
from priorseg.course.plan import Plan
from priorseg.course.result import DayResult
from priorseg.course.roles import Role, plain_roles
from priorseg.course.scans import DAY_ELEMENTS, PLAN_ELEMENTS, overview_of
from priorseg.io.modelfile import Model, StoredModel
from priorseg.io.notes import with_verdict
from priorseg.organ.inputs import checked_scan


@dataclass(frozen=True, eq=False)
class Course(Model):
    """`first` is the plan as it was drawn, and `now` what the `learned` days have made of it. It is patient data.

    `before_last` are the organs without the last of several days, so that correcting it again relearns no other.
    """

    kind = "course"
    first: Plan
    now: Plan
    learned: tuple[LearnedDay, ...] = ()
    before_last: dict[str, PlannedOrgan] | None = None
    # A day is mostly learned just after it was segmented, and need not be registered again.
    _last_registered: dict[tuple[int, bytes], RegisteredDay] = field(default_factory=dict, init=False, repr=False)

    @property
    def structures(self) -> Structures:
        """The plan's, as they were drawn."""
        return self.first.structures

    @property
    def roles(self) -> dict[str, Role]:
        """How each structure is moved: "organ", "bone", "margin", "device" or "tissue"."""
        return dict(self.first.roles)

    @property
    def days(self) -> dict[str, list[str]]:
        """The ids of the days that were learned, in order, each with the names of its structures."""
        return {day.id: list(day.changes) for day in self.learned}

    @one_blas_thread()
    def segment(self, scan: sitk.Image, match: str = "geometric", *, progress: Progress | None = None) -> DayResult:
        """The plan's structures on a later CT or cone beam. A scan with other bones than the plan's is refused."""
        began = time.perf_counter()
        name = one_of(match, MATCHES, "match")
        image = self._checked(scan)
        placement = Placement.of(self.now, image, name, part(progress, 0, 0.85))
        self._last_registered.clear()
        self._last_registered[_identity(image)] = placement.registered
        found = placement.structures(image, part(progress, 0.85, 1))
        settings = {"match": name, "learned_days": list(self.days)}
        known = "The course has learned this very scan, so agreement with its own contours proves nothing."
        day = DayResult.of(placement, self.structures, found, image, settings, began)
        return with_verdict(day, Verdict.of({}, remarks={known: self._days_of(image)}))

    @one_blas_thread()
    def with_day(
        self,
        scan: sitk.Image,
        structures: Structures | sitk.Image,
        day: str | None = None,
        *,
        names: Mapping[str, str] | None = None,
        progress: Progress | None = None,
    ) -> Course:
        """A course that has learned the corrected `structures` of `scan`, under the id `day`.

        They replace what was learned from the same scan or under the same id. `names` maps the day's names to the
        plan's. Another patient's scan is refused, and so is a structure that is not the plan's of that name.
        """
        image = self._checked(scan)
        corrected, others = matched(as_structures(structures, image.grid), self.structures, names)
        if not corrected:
            raise InputError(
                f"None of this day's structures ({listing(others)}) has the name of one in the plan "
                f"({listing(self.structures.names.values())}); map the names."
            )
        same_scan = self._days_of(image)
        day = (
            day
            or next(iter(same_scan), None)
            or next(f"day {n}" for n in range(1, 10**6) if f"day {n}" not in self.days)
        )
        before = self._without({day, *same_scan}, part(progress, 0, 0.2))
        registered = self._last_registered.pop(_identity(image), None) or RegisteredDay.of(
            self.first.overview, overview_of(image, DAY_ELEMENTS), part(progress, 0.2, 0.5)
        )
        share = part(progress, 0.5, 1)
        learned, organs = learned_day(before.now, self.structures, image, registered, corrected, day, share)
        return before._having((*before.learned, learned), organs, before.now.organs)

    @one_blas_thread()
    def without_day(self, day: str, *, progress: Progress | None = None) -> Course:
        """The course as if that one of `days` had never been learned."""
        if day not in self.days:
            raise InputError(f"The course has learned no day '{day}'; choose out of {listing(self.days)}.")
        return self._without({day}, part(progress))

    @one_blas_thread()
    def without_scan(self, scan: sitk.Image, *, progress: Progress | None = None) -> Course:
        """The course without whatever it has learned from this scan."""
        return self._without(set(self._days_of(self._checked(scan))), part(progress))

    def to_stored(self) -> StoredModel:
        return StoredModel(self.kind, *storage.stored(self.first, self.now, self.learned, self.before_last))

    @classmethod
    def from_stored(cls, stored: StoredModel) -> Course:
        first, learned, organs, before_last = storage.restored(stored.metadata, stored.arrays)
        return cls(first, first)._having(learned, organs, before_last)

    def _checked(self, scan: sitk.Image) -> Image:
        return in_hounsfield_units(checked_scan(scan, "The day's scan"), self.first.overview.kind)

    def _days_of(self, scan: Image) -> list[str]:
        checksum = checksum_of(scan) if self.learned else None
        return [one.id for one in self.learned if one.checksum == checksum]

    def _without(self, days: set[str], progress: Progress) -> Course:
        kept = tuple(one for one in self.learned if one.id not in days)
        if len(kept) == len(self.learned):
            return self
        if self.before_last and kept == self.learned[:-1]:
            return self._having(kept, self.before_last, None)
        organs = before_last = self.first.organs
        for number, one in enumerate(kept):
            before_last = organs
            organs = organs_with(organs, one, part(progress, number / len(kept), (number + 1) / len(kept)))
        return self._having(kept, organs, before_last)

    def _having(
        self,
        learned: tuple[LearnedDay, ...],
        organs: dict[str, PlannedOrgan],
        before_last: dict[str, PlannedOrgan] | None,
    ) -> Course:
        now = replace(self.first, structures=voted(self.structures, learned), organs=organs)
        return Course(self.first, now, learned, before_last if len(learned) > 1 else None)


def _identity(scan: Image) -> tuple[int, bytes]:
    return checksum_of(scan), scan.grid.to_array().tobytes()


@one_blas_thread()
def start_course(
    planning_ct: sitk.Image, structures: Structures | sitk.Image, *, progress: Progress | None = None
) -> Course:
    """Learn a plan's whole structure set, from `read_structures` or a label image, to find it on later days.

    >>> course = priorseg.start_course(images[0], labels[0])
    >>> day = course.segment(images[1])
    >>> day.status, day.structures.names
    ('ok', {1: '1', 2: '2', 3: '3'})
    >>> course.with_day(images[1], labels[1], "Tuesday").days
    {'Tuesday': ['1', '2', '3']}
    """
    scan = checked_scan(planning_ct, "The planning scan")
    planned = named_apart(as_structures(structures, scan.grid))
    if not any(one.voxels for one in planned):
        raise InputError("The plan's structures mark nothing in the planning scan; check that they belong together.")
    roles = plain_roles(planned, scan)
    organs = organs_of([one for one in planned if roles[one.name] == "organ"], scan.grid, scan, part(progress))
    roles |= {name: "tissue" for name, role in roles.items() if role == "organ" and name not in organs}
    plan = Plan(overview_of(scan, PLAN_ELEMENTS), planned, roles, organs)
    return Course(plan, plan)
