"""Refinement for one patient: following the tissue about the boundary from earlier days to today.

Patches tied to the geometry blur whatever slides along the boundary between days. Here the whole band about the
boundary is one picture, which may move smoothly, so neighbouring patches are judged jointly and their tissue is free
to slide.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import spatial

from priorseg.appearance.sampling import Volume, positions
from priorseg.core.grid import Grid
from priorseg.core.sampling import sample_linear
from priorseg.core.separable import resize, smooth
from priorseg.core.types import Array
from priorseg.mrep.atoms import dot
from priorseg.mrep.boundary import Surface
from priorseg.mrep.fitting import Outline, remaining_offsets
from priorseg.mrep.topology import neighbour_mean
from priorseg.organ.smooth_field import SmoothField, times

# Lengths are in voxels of the band's picture, which are 2 mm for organs of the pelvis.
_MARGIN = 7.5
_BAND = 5.0
_BLUR = 0.35
_EXTRA_BLURS = (0.9,) * 3 + (0.0,) * 9  # one step for each
_SHADING = 5.0  # differences smoother than this are not anatomy
_DEVIATION, _LENGTH = 2.0, 12.5
_EVIDENCE = 2.2  # the weight of the voxels in one element of the field; neighbours' errors are far from independent
_NOISE = 0.2  # the error of a boundary found this way
_SLACK = 0.25  # a misalignment that no smooth field explains


@dataclass(frozen=True, eq=False)
class Followed:
    """The band found in one image."""

    surface: Surface
    field: Array
    values: Array  # the image, warped onto the band's picture
    seen: Array
    resemblance: float  # the correlation of its details with the picture's: near one for the same patient


@dataclass(frozen=True, eq=False)
class Tissue:
    """Sums over the cases, each warped onto the first, whose contour has the points `first` about the origin."""

    first: Array  # (P, 3)
    quads: Array
    voxel: float
    total: Array
    coverage: Array
    fields: Array  # (3, *half the shape) mm along x, y and z
    contours: Array  # (P, 3)
    resemblances: Array  # (cases,) of each case to those before it; one for the first

    @classmethod
    def of(cls, image: Volume, contour: Surface, centre: Array) -> Tissue:
        """From the first case. A contour's tremor from slice to slice will not recur, so it is smoothed away."""
        first, blend, radius = contour.points - centre, neighbour_mean(contour.quads), contour.radius()
        for _ in range(4):
            rough = blend @ first - first
            first = first + (rough - blend @ rough) / 2
        voxel = float(np.clip(2.0, radius / 18, radius / 11))
        grid = _grid_around(first, voxel)
        values, seen = image.blurred(_BLUR * voxel).seen_at(positions(grid) + centre)
        still = np.zeros((3, *(n // 2 for n in grid.shape)), np.float32)
        return cls(first, contour.quads, voxel, values * seen, seen, still, first, np.ones(1))

    def with_case(self, image: Volume, contour: Surface, outline: Outline) -> Tissue:
        found = self.follow(image, contour)
        drawn = self._contour + found.surface.normals() * remaining_offsets(found.surface, outline)[:, None]
        return replace(
            self,
            total=self.total + found.values * found.seen,
            coverage=self.coverage + found.seen,
            fields=self.fields + found.field - self._at_contour(found.field).mean(0)[:, None, None, None],
            contours=self.contours + drawn,
            resemblances=np.append(self.resemblances, found.resemblance),
        )

    def follow(self, image: Volume, start: Surface) -> Followed:
        """Gauss-Newton on the weighted squared differences, from the field that gives the corresponding `start`."""
        image, coarse = image.blurred(_BLUR * self.voxel), self._field_grid
        usual = self.fields / np.float32(len(self.resemblances))
        away = start.points - self._contour - self._at_contour(usual)
        shift = away.mean(0)
        prior = SmoothField(coarse, _DEVIATION * self.voxel, _LENGTH * self.voxel)
        trust = 0.04 / self.voxel**2
        at_start = trust * np.eye(3, dtype=np.float32)[..., None, None, None] * self._gathered(np.ones((1, len(away))))
        change = prior.solve(at_start, trust * self._gathered((away - shift).T))
        to_index = np.linalg.inv(image.grid.matrix).astype(np.float32)
        unmoved = np.moveaxis(image.grid.to_index(positions(self._grid) + shift), -1, 0).astype(np.float32)
        for blur in _EXTRA_BLURS:
            indices = unmoved + resize(np.tensordot(to_index, usual + change, 1), self._grid.shape)
            values, seen = image.seen_at_indices(indices)
            precision, pull = self._evidence(values, seen, blur)
            change = prior.solve(precision, pull + times(precision, change))
        field = usual + change
        surface = Surface(self._contour + shift + self._at_contour(usual), self.quads)
        surface = surface.moved(self._denoised(self._at_contour(change), surface))
        return Followed(surface, field, values, seen, self._resemblance(values, seen))

    def _evidence(self, values: Array, seen: Array, blur: float) -> tuple[Array, Array]:
        """The normal equations of one step, on the field's grid."""
        coarse = self._field_grid.shape
        difference, both = smooth(values - self._picture, [blur] * 3), smooth(values + self._picture, [blur] * 3)
        difference = difference - resize(resize(difference, coarse, _SHADING / 2), values.shape)
        slopes = np.array(np.gradient(both, np.float32(2 * self.voxel))[::-1])
        # Where today differs from the picture for other reasons than motion, as in the bowel, it counts for less.
        misfit = resize(difference**2, coarse, 0.6)
        typical = np.median(misfit[self._band > 0.5]) + 1.0
        variance = resize((3 * typical + misfit) / 4, values.shape)
        variance += (_SLACK * self.voxel) ** 2 * np.einsum("i...,i...->...", slopes, slopes)
        weighted = slopes * (_EVIDENCE * self._weights * seen / variance)
        rows, columns = np.triu_indices(3)
        upper = np.array([resize(weighted[i] * slopes[j], coarse) for i, j in zip(rows, columns, strict=True)])
        return upper[[[0, 1, 2], [1, 3, 4], [2, 4, 5]]], -resize(weighted * difference, coarse)

    def _denoised(self, motion: Array, surface: Surface) -> Array:
        """`motion` (P, 3) with its bending Wiener-filtered: what little a firm organ seems to bend is mostly noise."""
        terms = np.column_stack([self._contour, np.ones(len(motion))])
        bending = motion - terms @ np.linalg.lstsq(terms, motion, rcond=None)[0]
        noise = (_NOISE * self.voxel) ** 2
        return motion - bending * noise / (noise + np.mean(dot(bending, surface.normals()) ** 2))

    def _resemblance(self, values: Array, seen: Array) -> float:
        today, usual = (smooth(picture, [0.7] * 3) - smooth(picture, [2.0] * 3) for picture in (values, self._picture))
        weights = self._weights * seen
        spread = float(np.vdot(weights * today, today)) * float(np.vdot(weights * usual, usual))
        return float(np.vdot(weights * today, usual)) / (spread + 1e-9) ** 0.5

    def _at_contour(self, field: Array) -> Array:
        return sample_linear(field, self._field_grid.to_index(self._contour).T).T

    def _gathered(self, rows: Array) -> Array:
        """The values (k, P) at the contour's points, summed into the nearest elements of the field."""
        grid = self._field_grid
        nearest = np.ravel_multi_index(tuple(np.rint(grid.to_index(self._contour)).astype(int).T), grid.shape, "clip")
        return np.array([np.bincount(nearest, row, self._band.size) for row in rows], np.float32).reshape(
            -1, *grid.shape
        )

    @cached_property
    def _contour(self) -> Array:
        return self.contours / len(self.resemblances)

    @cached_property
    def _picture(self) -> Array:
        return self.total / self.coverage

    @cached_property
    def _grid(self) -> Grid:
        return _grid_around(self.first, self.voxel)

    @cached_property
    def _field_grid(self) -> Grid:
        return self._grid.resized(self.fields.shape[1:])

    @cached_property
    def _band(self) -> Array:
        distances = spatial.KDTree(self.first).query(positions(self._field_grid), eps=0.2)[0]
        return np.exp(-0.5 * (distances / (_BAND * self.voxel)) ** 2).astype(np.float32)

    @cached_property
    def _weights(self) -> Array:
        return resize(self._band, self._grid.shape) * np.minimum(self.coverage, 1)


def _grid_around(points: Array, voxel: float) -> Grid:
    half = np.ceil(np.ptp(points, axis=0) / voxel / 2 + _MARGIN).astype(int)
    return Grid.upright(tuple(2 * half[::-1]), voxel, points.min(0) - _MARGIN * voxel)
