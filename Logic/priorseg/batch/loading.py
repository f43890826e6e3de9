"""The images of a table's cases, each read only when it is asked for, so that training holds one at a time."""

from __future__ import annotations

import logging
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import TYPE_CHECKING, Any, NamedTuple

import SimpleITK as sitk

from priorseg.batch.cases import Case, read_cases
from priorseg.core.conversion import finite
from priorseg.core.structures import Structures, common_values
from priorseg.core.types import Array, FilePath
from priorseg.io.files import existing
from priorseg.io.images import read_image, read_volume
from priorseg.io.landmarks import read_landmarks
from priorseg.io.notes import reading_verdict
from priorseg.io.structures import read_mask, read_structures

if TYPE_CHECKING:
    from priorseg.bonescan.scan import BoneScan

_say_once = lru_cache(logging.getLogger(__name__).warning)  # training has no result to hold a remark, and reads often


class Lazy[Item](Sequence[Item]):
    """`read(case)` for each case, called whenever an item is taken."""

    def __init__(self, cases: Sequence[Any], read: Callable[[Any], Item]) -> None:
        self._cases, self._read = cases, read

    def __len__(self) -> int:
        return len(self._cases)

    def __getitem__(self, index: Any) -> Any:
        return Lazy(self._cases[index], self._read) if isinstance(index, slice) else self._read(self._cases[index])


def bone_scan_of(case: Case, pixel_size: float | None = None, views: str | None = None) -> BoneScan:
    """A case's scan; its own pixel size and views come before those given here."""
    from priorseg.bonescan.reading import read_bone_scan

    files = {view: case.file(view) for view in ("anterior", "posterior") if view in case.files}
    size = case.pixel_size or pixel_size
    views = case.views or views
    if "anterior" not in files and "posterior" not in files:
        return read_bone_scan(case.file("image"), pixel_size=size, views=views)
    if "posterior" not in files:
        scan = read_bone_scan(files["anterior"], pixel_size=size, views=views)
        return replace(scan, views_known=True) if len(scan.views) == 1 else scan  # the column names a lone view
    return read_bone_scan(files.get("anterior"), files["posterior"], pixel_size=size, views=views)


def bone_training_set(
    cases: Sequence[Case], pixel_size: float | None = None
) -> tuple[Sequence[BoneScan], Sequence[tuple[sitk.Image | None, sitk.Image | None]]]:
    """The scans, and per scan the anterior and posterior region labels that the table has."""

    def regions(case: Case, column: str) -> sitk.Image | None:
        return read_structures(case.files[column]).labels() if column in case.files else None

    _check_present(cases)
    return (
        Lazy(cases, lambda case: bone_scan_of(case, pixel_size)),
        Lazy(cases, lambda case: (regions(case, "anterior_regions"), regions(case, "posterior_regions"))),
    )


class AtlasCases(NamedTuple):
    """`names` are those of the `labels`' values. A name has one value in every case, whatever its place in each."""

    images: Sequence[sitk.Image]
    labels: Sequence[sitk.Image]
    names: dict[int, str]

    @classmethod
    def of(cls, images: Sequence[sitk.Image], drawn: Sequence[Structures]) -> AtlasCases:
        values = common_values(structures.names for structures in drawn)
        labels = Lazy(drawn, lambda structures: structures.numbered(values).labels())
        return cls(images, labels, {value: name for name, value in values.items() if name != str(value)})


class OrganCases(NamedTuple):
    images: Sequence[sitk.Image]
    masks: Sequence[sitk.Image]
    landmarks: Sequence[Array | None]
    ids: list[str]


def atlas_images(cases: Sequence[Case]) -> Sequence[sitk.Image]:
    _check_present(cases, "image")
    return Lazy(cases, lambda case: _showing_something(read_image(case.file("image")), case))


def atlas_training_set(table: FilePath) -> AtlasCases:
    cases = read_cases(table, ["labels"])
    _check_present(cases, "labels")
    return AtlasCases.of(atlas_images(cases), Lazy(cases, lambda case: read_structures(case.file("labels"))))


def atlas_study_set(table: FilePath) -> tuple[Sequence[sitk.Image], Sequence[sitk.Image] | None]:
    """The images, and their labels if every case has them."""
    cases = read_cases(table)
    return (
        atlas_training_set(table)[:2] if all("labels" in case.files for case in cases) else (atlas_images(cases), None)
    )


def organ_training_set(table: FilePath, label: str | None) -> OrganCases:
    """Images, masks of the organ that `label` names, and landmarks where the table has them."""
    cases = read_cases(table, ["labels"])
    _check_present(cases, "image", "labels")
    by_id = {case.id: case for case in cases}

    @lru_cache(maxsize=1)  # a mask is put on its image's grid, and the two are taken together
    def image(case_id: str) -> sitk.Image:
        return _showing_something(read_volume(by_id[case_id].file("image")), by_id[case_id])

    own_labels = _values_by_case(cases, label)
    masks = Lazy(cases, lambda case: read_mask(case.file("labels"), own_labels.get(case.id) or label, image(case.id)))
    return OrganCases(Lazy(list(by_id), image), masks, [landmarks_of(case) for case in cases], list(by_id))


def landmarks_of(case: Case) -> Array | None:
    return read_landmarks(case.file("landmarks")) if "landmarks" in case.files else None


def _values_by_case(cases: Sequence[Case], label: str | None) -> dict[str, str]:
    """Those of several merged values that each case has. Some may lack a part; a value that none has is a mistake."""
    if label is None or not re.fullmatch(r"\s*\d+(\s*,\s*\d+)+\s*", label):
        return {}
    wanted = set(map(int, label.split(",")))
    present = {case.id: wanted & read_structures(case.file("labels")).names.keys() for case in cases}
    return (
        {key: ",".join(map(str, own)) for key, own in present.items()}
        if wanted == set().union(*present.values())
        else {}
    )


def _check_present(cases: Sequence[Case], *columns: str) -> None:
    """Report a missing file before the training starts, not minutes into it."""
    for case in cases:
        for path in map(case.file, columns or case.files):
            existing(path)


def _showing_something(image: sitk.Image, case: Case) -> sitk.Image:
    finite(sitk.GetArrayViewFromImage(image), str(case.file("image")))
    verdict = reading_verdict(image)
    for sentence in verdict.reasons + verdict.remarks:
        _say_once(f"Case {case.id}: {sentence}")
    return image
