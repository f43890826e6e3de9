"""Finding files, and telling their kind and size before they are read."""

import csv
import math
import os
import re
import sys
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from tokenize import TokenError

import PIL.Image

from priorseg.core.errors import InputError
from priorseg.core.types import FilePath

MAX_VALUES = 2**29
"""The most values in one image: a CT of 512 x 512 x 2048."""
MAX_TEXT_BYTES = 2**26

_DAMAGE = (
    OSError, EOFError, LookupError, TypeError, ValueError, RuntimeError, SyntaxError, ArithmeticError,
    AttributeError, TokenError, csv.Error, zipfile.BadZipFile, zlib.error, PIL.Image.DecompressionBombError,
)  # fmt: skip
# The preamble, or without one a first element of group 2 or 8: its type in letters, or else its short length.
_DICOM_START = re.compile(rb".{128}DICM|[\x02\x08]\0.\0([A-Z]{2}|.\0\0\0)", re.DOTALL)
_PICTURE_ENDINGS = (".jpg", ".jpeg", ".png", ".tif", ".tiff", ".bmp")


def existing(path: FilePath) -> Path:
    if not os.path.exists(path):  # noqa: PTH110 (Path.exists raises for a name that is too long)
        check_reach(path)
        raise InputError(f"{path} does not exist; check the path.")
    return Path(path)


def check_reach(path: FilePath, more: int = 0) -> None:
    """Refuse a path that Windows could not open, were it longer by `more` characters."""
    whole = os.path.abspath(path)  # noqa: PTH100 (which also drops "..", as Windows does)
    excess = len(whole.encode("utf-16-le", "surrogatepass")) // 2 + more - longest_path()
    if excess > 0 and not whole.startswith("\\\\?\\"):
        raise InputError(
            f"{path} is too long a path for Windows, by {excess:.0f} characters; choose a folder nearer the top of "
            "the drive, or outside Slicer turn on Windows' long paths."
        )


@cache
def longest_path() -> float:
    """Windows lifts its limit only if both the system's setting and the running program allow that."""
    if sys.platform == "win32":
        import ctypes

        with suppress(AttributeError):  # before Windows 10
            if ctypes.CFUNCTYPE(ctypes.c_bool)(("RtlAreLongPathsEnabled", ctypes.windll.ntdll))():
                return math.inf
        return 259
    return math.inf


def check_size(values: int, path: FilePath, limit: int = MAX_VALUES) -> None:
    if values > limit:
        raise InputError(f"{path} has {values:,} values, and the limit is {limit:,}; crop or shrink it.")


def cut_short(path: FilePath) -> InputError:
    return InputError(f"{path} is cut short; copy or export it again.")


def read_bytes(path: FilePath, limit: int = MAX_TEXT_BYTES) -> bytes:
    try:
        if existing(path).stat().st_size > limit:
            raise InputError(f"{path} is larger than {limit >> 20} MB; check that it is the right file.")
        return Path(path).read_bytes()
    except OSError as error:
        raise InputError(f"{path} cannot be read ({error.strerror}); check the path.") from error


def read_text(path: FilePath) -> str:
    """The content of a file that PriorSeg wrote."""
    with damage_reported(f"{path} is not UTF-8 text; run the job again."):
        return read_bytes(path).decode("utf-8-sig")


def is_picture(path: FilePath) -> bool:
    """Whether the format is one for display, whose pixel size means nothing."""
    return Path(path).suffix.lower() in _PICTURE_ENDINGS


def read_start(path: FilePath, count: int) -> bytes:
    try:
        with Path(path).open("rb") as file:
            return file.read(count)
    except OSError as error:
        raise InputError(f"{path} cannot be read ({error.strerror}); check its permissions.") from error


def is_dicom(path: FilePath) -> bool:
    if not os.path.isfile(path):  # noqa: PTH113 (as in `existing`)
        return False
    return Path(path).suffix.lower() == ".dcm" or starts_as_dicom(path)


def starts_as_dicom(path: FilePath) -> bool:
    return bool(_DICOM_START.match(read_start(path, 132)))


def files_in(folder: FilePath) -> list[Path]:
    """The files in and below a folder, without hidden ones."""
    found = (path for path in Path(folder).rglob("*") if path.is_file())
    return sorted(path for path in found if not any(part.startswith(".") for part in path.relative_to(folder).parts))


@contextmanager
def damage_reported(message: str, *also: type[Exception]) -> Iterator[None]:
    """Whatever a damaged file makes the block raise becomes an InputError with this `message`."""
    damage: tuple[type[Exception], ...] = (*_DAMAGE, *also)
    try:
        yield
    except InputError:
        raise
    except damage as error:
        raise InputError(message) from error
