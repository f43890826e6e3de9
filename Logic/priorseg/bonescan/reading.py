"""Reading a whole-body bone scan as departments export it."""

import math
from collections.abc import Sequence
from pathlib import Path

import SimpleITK as sitk

from priorseg.bonescan.frames import MAX_PIXELS, Frame, frames_of, side_by_side
from priorseg.bonescan.scan import VIEWS, BoneScan
from priorseg.bonescan.stamp import Stamp
from priorseg.bonescan.view_names import completed, view_in_name
from priorseg.core.conversion import finite
from priorseg.core.errors import InputError, about
from priorseg.core.types import FilePath
from priorseg.io.files import check_size, existing, files_in, is_dicom, is_picture
from priorseg.io.images import read_image_file

type ViewSource = FilePath | sitk.Image
_IMAGE_ENDINGS = (".nrrd", ".nii", ".nii.gz", ".mha", ".mhd")


def read_bone_scan(
    scan: ViewSource | None,
    posterior: ViewSource | None = None,
    *,
    pixel_size: float | None = None,
    views: str | Sequence[str] | None = None,
) -> BoneScan:
    """Read a scan from one file, folder or image with one or two views, or from an anterior and a posterior one.

    `views` ("posterior,anterior") names the frames in the order given and overrides everything else. Otherwise
    DICOM tags decide, then the order of two arguments, then the files' names. Where nothing tells, the scan's
    `views_known` is False. A picture of both views side by side is cut in two.
    `pixel_size`, in mm, overrides the files' own.

    >>> scan = priorseg.read_bone_scan("demo/bone-input/anterior.nrrd", "demo/bone-input/posterior.nrrd")
    >>> list(scan.views)
    ['anterior', 'posterior']
    """
    if pixel_size is not None and not (math.isfinite(pixel_size) and 0.1 <= pixel_size <= 20):
        raise InputError(f"A pixel size of {pixel_size} mm is not plausible; give it in millimetres, such as 2.4.")
    sources = [source for source in (scan, posterior) if source is not None]
    if not sources:
        raise InputError("No view was given; give a scan, or its anterior and posterior views.")
    name = " with ".join(dict.fromkeys(map(_name, sources)))
    frames = [frame for source in sources for frame in _frames(source, identify=views is None)]
    if len(frames) == 1:
        with about(name):
            frames = side_by_side(frames[0])
    _check_one_scan(frames, name)

    named = completed([frame.view for frame in frames])
    if views is not None:
        named = list(_given_views(views, len(frames), name))
    elif posterior is not None and len(frames) == len(sources) and not any(named):
        named = list(VIEWS[-len(frames) :])
    elif not any(named) and not isinstance(scan, sitk.Image):
        named = _views_by_name(sources[0], len(frames))
    if len(named) == 2 and named[0] and named[0] == named[1]:
        raise InputError(f"{name} holds two {named[0]} views; give one of each, or name them with --views.")

    by_view = dict(zip(named if all(named) else VIEWS, (frame.image for frame in frames), strict=False))
    sizes = [frame.pixel_size for frame in frames if frame.pixel_size]
    if pixel_size is None and sizes and max(sizes) > 1.02 * min(sizes):
        raise InputError(f"{name} has views with different pixel sizes; give two views of one acquisition.")
    size = pixel_size or (sizes[0] if sizes else None)
    counts = all(frame.counts for frame in frames)
    stamp = Stamp.of_header(*frames[0].study.rpartition("/")[::2])
    return BoneScan(by_view.get(VIEWS[0]), by_view.get(VIEWS[1]), size, counts, all(named), stamp)


def _name(source: ViewSource) -> str:
    return "The scan" if isinstance(source, sitk.Image) else str(source)


def _frames(source: ViewSource, *, identify: bool) -> list[Frame]:
    if isinstance(source, sitk.Image):
        check_size(source.GetNumberOfPixels() // 2, _name(source), MAX_PIXELS)
        frames = frames_of(source, _name(source))
    elif existing(source).is_dir():
        frames = [frame for file in _scan_files(source) for frame in _frames(file, identify=identify)]
    elif is_dicom(source):
        from priorseg.bonescan.dicom import dicom_frames

        frames = dicom_frames(source, identify=identify)
    else:
        frames = frames_of(read_image_file(source, 4 * MAX_PIXELS), source, measured=not is_picture(source))
    for frame in frames:
        check_size(frame.image.GetNumberOfPixels(), _name(source), MAX_PIXELS)
        finite(sitk.GetArrayViewFromImage(frame.image), _name(source))
    return frames


def _scan_files(folder: FilePath) -> list[Path]:
    """A folder's whole-body views. An exported study may also hold spot views, a SPECT and screen captures."""
    everything = files_in(folder)
    files = [file for file in everything if is_dicom(file) and file.name.upper() != "DICOMDIR"]
    if len(files) > 1:
        from priorseg.bonescan.dicom import study_of, whole_body_rank

        ranks = [whole_body_rank(file) for file in files]
        studies = {study_of(file) for file, rank in zip(files, ranks, strict=True) if rank}
        if len(studies) > 1:
            raise InputError(
                f"{folder} holds the whole-body scans of {len(studies)} studies; name one scan's folder or files, "
                "or give this folder to `priorseg bone segment --cases`, which segments them all."
            )
        files = [file for file, rank in zip(files, ranks, strict=True) if rank == max(*ranks, 1)]
    files = files or [file for file in everything if is_picture(file) or file.name.lower().endswith(_IMAGE_ENDINGS)]
    if not 1 <= len(files) <= 2:
        raise InputError(f"{folder} holds {len(files)} whole-body images; name the file or the two files of one scan.")
    return files


def _check_one_scan(frames: Sequence[Frame], name: str) -> None:
    if len(frames) > 2:
        raise InputError(f"{name} holds {len(frames)} views; give one anterior and one posterior view.")
    if len({frame.study for frame in frames} - {""}) > 1:
        raise InputError(f"{name} mixes two patients or dates; give both views of one scan.")
    if len(frames) == 2:
        first, second = (sitk.GetArrayViewFromImage(frame.image) for frame in frames)
        if first.shape == second.shape and (first == second).all():
            raise InputError(f"{name} holds the same picture twice; give the other view, or this one alone.")


def _given_views(views: str | Sequence[str], count: int, name: str) -> list[str]:
    words = [word.strip().casefold() for word in (views.replace(",", " ").split() if isinstance(views, str) else views)]
    named = [view for word in words for view in VIEWS if word and view.startswith(word)]
    if not len(named) == len(words) == count:
        example = ",".join(VIEWS[:count])
        raise InputError(f"{name} holds {count} view(s), and --views must name each in turn, such as {example}.")
    return named


def _views_by_name(source: FilePath, count: int) -> list[str | None]:
    files = _scan_files(source) if Path(source).is_dir() else [Path(source)]
    views = [view_in_name(file.name.removesuffix(".gz").rsplit(".", 1)[0]) for file in files]
    return completed(views) if len(views) == count and len(set(views)) == count else [None] * count
