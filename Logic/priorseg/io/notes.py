"""What reading found out about an image. It travels in the image's metadata, and ends in the result's verdict."""

import json
from dataclasses import astuple

import SimpleITK as sitk

from priorseg.core.result import Result, Verdict

FRAME_OF_REFERENCE, SERIES = "0020|0052", "0020|000e"
REAL_SLICES = "PriorSeg_real_slices"
"""Where the slices of a series lay before it was put on a regular grid, as that grid's indices."""
_VERDICT = "PriorSeg_reading"


def noted(image: sitk.Image, key: str) -> str:
    return image.GetMetaData(key).strip("\0 ") if image.HasMetaDataKey(key) else ""


def note_verdict(image: sitk.Image, verdict: Verdict) -> None:
    if verdict != Verdict():
        image.SetMetaData(_VERDICT, verdict_text(verdict))


def reading_verdict(image: sitk.Image) -> Verdict:
    """What had to be done to read `image`, such as filling in missing slices."""
    return verdict_in(noted(image, _VERDICT))


def verdict_text(verdict: Verdict) -> str:
    return json.dumps(astuple(verdict))


def verdict_in(text: str | None) -> Verdict:
    """Undo `verdict_text`. Where nothing was noted, all is well."""
    status, reasons, remarks = json.loads(text or '["ok", [], []]')
    return Verdict(status, tuple(reasons), tuple(remarks))


def with_verdict[AnyResult: Result](result: AnyResult, verdict: Verdict, prefix: str = "") -> AnyResult:
    """`result` with these reasons and remarks as well."""
    return result.having(verdict=Verdict.worst([("", result.verdict), (prefix, verdict)]))
