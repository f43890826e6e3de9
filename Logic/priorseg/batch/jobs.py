"""What a batch does with each case. A job is small and can be pickled; each worker loads its models once."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache, lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from priorseg.batch.cases import Case
from priorseg.batch.loading import bone_scan_of, landmarks_of
from priorseg.batch.ownership import digest
from priorseg.core.errors import about
from priorseg.core.result import Result, Verdict
from priorseg.core.structures import Structures
from priorseg.core.types import FilePath
from priorseg.io.images import read_image, read_volume
from priorseg.io.notes import reading_verdict, with_verdict
from priorseg.io.results import OVERLAY_FILE, RESULT_FILE
from priorseg.io.visits import Visit
from priorseg.io.writing import optional
from priorseg.loading import load_model, model_file

if TYPE_CHECKING:
    from priorseg.io.series import Series

STRUCTURES_FILE = "structures.dcm"


class Job(ABC):
    """Segments one case into a folder."""

    columns: ClassVar[tuple[str, ...]]
    """The columns of a case whose files the job reads. Reference labels are never among them."""
    outputs: ClassVar[tuple[str, ...]] = (RESULT_FILE, OVERLAY_FILE)
    """Files that it is sure to write, so that one in their way is reported before the work."""

    @abstractmethod
    def identity(self) -> dict[str, Any]:
        """Everything besides the case that decides the result. It refuses an unusable model."""

    @abstractmethod
    def run(self, case: Case, folder: Path) -> None:
        """Write the case's result, `result.json` included, to an empty folder."""

    def keeps_review(self, case: Case, folder: Path) -> bool:
        """Whether the folder holds a person's review, which no run may replace; its files then follow that review."""
        return False


@dataclass(frozen=True)
class BoneJob(Job):
    """`segment_bone_scan` with the model in the file `model`, or the shipped one; likewise `hotspot_model`."""

    model: FilePath | None = None
    regularization: str = "sdm+elastic"
    pixel_size: float | None = None
    views: str | None = None
    hotspot_model: FilePath | None = None
    weights: str = "ICRP 145"
    columns = ("image", "anterior", "posterior")

    def identity(self) -> dict[str, Any]:
        from priorseg.findings.index import weight_table

        return {
            "model": self._model().digest,
            "regularization": self.regularization,
            "pixel_size": self.pixel_size,
            "views": self.views,
            "hotspot_model": self._hotspot_model().digest,
            "weights": weight_table(self.weights),
        }

    def run(self, case: Case, folder: Path) -> None:
        from priorseg.batch.cohort.scans import write_scan
        from priorseg.bonescan.stamp import Stamp
        from priorseg.findings.segmentation import segment_bone_scan

        scan = bone_scan_of(case, self.pixel_size, self.views)
        if case.id:  # a cohort has study numbers and days, and needs nothing that comes from a header
            scan = replace(scan, stamp=Stamp())
        model = self._model().model
        with about(next(case.files[column] for column in self.columns if column in case.files)):
            result = segment_bone_scan(scan, model, self.regularization, hot_spot_model=self._hotspot_model().model)
        result = result.having(findings=result.findings.with_weights(self.weights))
        write_scan(result, folder, case.id or folder.resolve().parent.name, case.columns)

    def keeps_review(self, case: Case, folder: Path) -> bool:
        from priorseg.batch.cohort.scans import figures_in, holds_review

        return holds_review(folder) and bool(figures_in(folder, case.id, case.columns))

    def _hotspot_model(self) -> "_Stored":
        from priorseg.findings.model import SHIPPED_HOT_SPOT_MODEL

        return _stored(self.hotspot_model or SHIPPED_HOT_SPOT_MODEL, "hotspots")

    def _model(self) -> "_Stored":
        from priorseg.bonescan.model import SHIPPED_MODEL, shipped_model

        # A result refers to the shipped model, and holds a copy of any other.
        return _stored(self.model, "skeleton") if self.model else _Stored(shipped_model(), _digest_once(SHIPPED_MODEL))


@dataclass(frozen=True)
class AtlasJob(Job):
    """`segment_with_atlas` with the atlas in the file `model`."""

    model: FilePath
    regularization: str = "sdm+elastic"
    columns = ("image",)
    outputs = (*Job.outputs, "labels.nrrd")

    def identity(self) -> dict[str, Any]:
        return {"model": _stored(self.model, "atlas").digest, "regularization": self.regularization}

    def run(self, case: Case, folder: Path) -> None:
        from priorseg.atlas.segmentation import segment_with_atlas

        atlas = _stored(self.model, "atlas").model
        image = (read_volume if atlas.grid.ndim == 3 else read_image)(case.file("image"))
        with about(case.file("image")):
            result = segment_with_atlas(image, atlas, self.regularization)
        with_verdict(result, reading_verdict(image)).save(folder)


@dataclass(frozen=True)
class OrganJob(Job):
    """`segment_organs` with the models in these files. A DICOM series also gets a structure set."""

    models: Sequence[FilePath]
    match: str = "geometric"
    as_published: bool = False
    columns = ("image", "landmarks")
    outputs = (*Job.outputs, "labels.nrrd")

    def identity(self) -> dict[str, Any]:
        digests = [_stored(path, "organ").digest for path in self.models]
        return {"models": digests, "match": self.match, "as_published": self.as_published}

    def run(self, case: Case, folder: Path) -> None:
        from priorseg.organ.segmentation import segment_organs

        models = [_stored(path, "organ").model for path in self.models]
        path = case.file("image")
        landmarks = landmarks_of(case)
        image, series = Visit(case.id, path).read()
        with about(path):
            result = segment_organs(image, models, self.match, landmarks, as_published=self.as_published)
        usable = result.structures.only(place for place, organ in enumerate(result) if organ.status != "failed")
        with_rtstruct(with_verdict(result, reading_verdict(image)), usable, series, folder).save(folder)


def with_rtstruct[AnyResult: Result](
    result: AnyResult, structures: Structures, series: "Series | None", folder: Path
) -> AnyResult:
    """Write the structure set of a DICOM `series`. If that fails, the result says so."""
    remarks: list[str] = []
    if series and structures:
        from priorseg.io.rtstruct_writing import write_rtstruct

        with optional(STRUCTURES_FILE, remarks):
            write_rtstruct(structures, series, folder / STRUCTURES_FILE)
    return with_verdict(result, Verdict(remarks=tuple(remarks)))


@dataclass(frozen=True)
class _Stored:
    model: Any
    digest: str


def _stored(path: FilePath, kind: str) -> _Stored:
    file = model_file(path)
    status = file.stat()
    return _load(file.resolve(), kind, status.st_mtime_ns, status.st_size)


_digest_once = cache(digest)


@lru_cache(maxsize=8)
def _load(path: Path, kind: str, *_version: int) -> _Stored:
    return _Stored(load_model(path, kind), digest(path))
