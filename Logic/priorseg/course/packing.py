"""Scans that a course must keep but seldom reads, in two fifths of the room and without loss."""

from __future__ import annotations

import zlib
from dataclasses import dataclass

import numpy as np

from priorseg.core.grid import Grid
from priorseg.core.image import Image, Kind
from priorseg.core.types import Array
from priorseg.io.files import damage_reported

_MIDDLE = 128  # added to each step, so that small ones of either sign change the lowest byte alone


@dataclass(frozen=True, eq=False)
class PackedScan:
    """`content` is the steps from voxel to voxel, with their bytes sorted by significance and then deflated."""

    content: Array
    grid: Grid
    kind: Kind

    @classmethod
    def of(cls, scan: Image) -> PackedScan:
        """For a scan as `detail_of` gives it."""
        value_type, bits = _types(scan.kind)
        words = scan.values.astype(value_type, casting="equiv").ravel().view(bits)
        steps = (np.diff(words, prepend=bits.type(0)) + bits.type(_MIDDLE)).astype(bits)
        packer = zlib.compressobj(strategy=zlib.Z_RLE)  # noise has no longer patterns to look for
        content = packer.compress(steps.view(np.uint8).reshape(-1, bits.itemsize).T.tobytes()) + packer.flush()
        return cls(np.frombuffer(content, np.uint8), scan.grid, scan.kind)

    def unpacked(self) -> Image:
        value_type, bits = _types(self.kind)
        with damage_reported("A learned day of this course is damaged; start the course again."):
            content = zlib.decompressobj().decompress(self.content.data, int(np.prod(self.grid.shape)) * bits.itemsize)
            steps = np.frombuffer(content, np.uint8).reshape(bits.itemsize, -1).T.ravel().view(bits)
            values = np.cumsum(steps - bits.type(_MIDDLE), dtype=bits).view(value_type)
            return Image(values.reshape(1, *self.grid.shape), self.grid, None, self.kind)


def _types(kind: Kind) -> tuple[np.dtype, np.dtype]:
    """That of the values, and the unsigned one of the same size, whose sums wrap around."""
    return (np.dtype("<f4"), np.dtype("<u4")) if kind == "other" else (np.dtype("<i2"), np.dtype("<u2"))
