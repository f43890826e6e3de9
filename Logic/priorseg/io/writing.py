"""Writing files whole or not at all."""

import csv
import errno
import io
import json
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import PIL.Image
import SimpleITK as sitk

from priorseg.core.errors import InputError, PriorSegError
from priorseg.core.types import FilePath
from priorseg.io.itk_paths import itk_name
from priorseg.io.locking import locked

NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS)


@contextmanager
def atomic(path: FilePath) -> Iterator[Path]:
    """Yield a temporary path with the same ending, which replaces `path` if the block succeeds.

    Its name is always the same, so what a kill leaves goes with the next write.
    """
    target = Path(path)
    temporary = target.with_name(f".part-{target.name.encode(errors='ignore').decode()}")
    with locked(target):
        try:
            yield temporary
            check_closed(target)
            temporary.replace(target)
        finally:
            temporary.unlink(missing_ok=True)


def check_closed(path: Path) -> None:
    """Windows replaces no file that is open, as a table is while Excel shows it."""
    if sys.platform == "win32" and path.exists():
        try:
            path.rename(path)
        except PermissionError as error:
            raise InputError(f"{path} is open in another program; close it, and run this again.") from error


@contextmanager
def optional(name: str, remarks: list[str]) -> Iterator[None]:
    """Write in the block a file that a result can do without. If that fails, `remarks` gets the cause."""
    try:
        yield
    except Exception as error:
        if isinstance(error, OSError) and error.errno in NO_ROOM:
            raise
        cause = error if isinstance(error, PriorSegError | OSError) else f"PriorSeg failed with {error!r}."
        if isinstance(error, ModuleNotFoundError) and error.name:
            cause = f"the package {error.name.partition('.')[0]} is not installed."
        remarks.append(f"{name} could not be written: {cause}")


def write_text(text: str, path: FilePath) -> None:
    with atomic(path) as temporary:
        temporary.write_text(text, encoding="utf-8", errors="backslashreplace")


def write_json(content: Any, path: FilePath) -> None:
    """Write JSON; numpy arrays and numbers become lists and numbers."""
    write_text(json.dumps(content, indent=1, ensure_ascii=False, default=lambda value: value.tolist()) + "\n", path)


def write_csv(header: Sequence[str], rows: Iterable[Sequence[object]], path: FilePath) -> None:
    """Write a table. Floats keep six digits, None is blank, and text never becomes a spreadsheet formula."""
    with (
        atomic(path) as temporary,
        temporary.open("w", newline="", encoding="utf-8", errors="backslashreplace") as file,
    ):
        writer = csv.writer(file)
        writer.writerow(map(_cell, header))
        writer.writerows(map(_cell, row) for row in rows)


def _cell(value: object) -> object:
    if isinstance(value, float):
        return f"{value:.6g}"
    return f"'{value}" if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")) else value


def write_image(image: sitk.Image, path: FilePath, *, compress: bool = True) -> None:
    with atomic(path) as temporary:
        try:
            with itk_name(temporary) as name:
                sitk.WriteImage(image, name, useCompression=compress, compressionLevel=1)
        except RuntimeError as error:
            raise OSError(f"{path} could not be written; check that the disk has room.") from error
        if temporary.suffix == ".nrrd" and not _ends_whole(
            temporary, sitk.GetArrayViewFromImage(image).nbytes, compress
        ):
            raise OSError(f"{path} could not be finished; check that the disk has room.")


def _ends_whole(nrrd: Path, value_bytes: int, compressed: bool) -> bool:
    """ITK does not notice when the disk fills during a NRRD's last block."""
    with nrrd.open("rb") as file:
        while file.readline().strip():
            pass
        start, end = file.tell(), file.seek(0, io.SEEK_END)
        file.seek(max(end - 4, 0))  # gzip ends with the unpacked length
        return file.read() == (value_bytes % 2**32).to_bytes(4, "little") if compressed else end - start == value_bytes


def save_picture(picture: PIL.Image.Image, path: FilePath) -> None:
    with atomic(path) as temporary:
        picture.save(temporary, compress_level=1)


def write_transform(transform: sitk.Transform, path: FilePath) -> None:
    with atomic(path) as temporary:
        try:
            with itk_name(temporary) as name:
                sitk.WriteTransform(transform, name)
        except RuntimeError as error:
            raise OSError(f"{path} could not be written; check that the disk has room.") from error
