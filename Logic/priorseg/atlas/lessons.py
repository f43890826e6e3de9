"""Training the labeller: on cases that the atlas is fitted to as a new image would be, and then fitted worse."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from priorseg.atlas.cases import TrainingImage
from priorseg.atlas.fitting import fit_mean
from priorseg.atlas.labeller import Labeller, on_grid, seen_through, untrained
from priorseg.atlas.model import Atlas
from priorseg.atlas.network import BLOCK, Muon
from priorseg.core.deformation import Deformation, centred_positions
from priorseg.core.geometry import bounding_box, mixed
from priorseg.core.grid import Grid
from priorseg.core.progress import Progress, part, tracked
from priorseg.core.sampling import resize, sample_nearest
from priorseg.core.types import Array, Box

_ACROSS = {2: 40, 3: 12}  # elements to a typical label's radius
_THICKER = 1.6  # an element may be this much longer across thick slices
_MARGIN = 0.7  # radii around the labels
_MOST_CHANCES = 40_000_000  # elements times labels
_SYMMETRY = 0.85
_RATE, _WARM_UP = 0.012, 30
# Standard deviations of what is done to a lesson: in radii for a shift and a bend, and as logarithms for the rest.
_SHIFT, _BEND, _SIZE, _STRETCH = 0.2, 0.14, 0.17, 0.1
_SHADING = 0.2


@dataclass(frozen=True, eq=False)
class Lesson:
    """A case, and several `fits` of the atlas to it that did not see its labels."""

    case: TrainingImage
    fits: Sequence[Deformation]

    @classmethod
    def of(cls, case: TrainingImage, start: Deformation, atlas: Atlas) -> Lesson:
        """The deformation model fits its own cases too well, so half of the fits are made without it."""
        fit = partial(fit_mean, atlas.target, atlas.sdm, case.image, start, progress=part(None))
        free = fit("elastic")[-1].deformation
        return cls(case, [free, free, *(estimate.deformation for estimate in fit("sdm+elastic"))])


def train_labeller(atlas: Atlas, lessons: Sequence[Lesson], steps: int, progress: Progress) -> Labeller:
    """Each step shows the network one tile of one lesson. The loss is the cross entropy plus one minus Dice."""
    rng = np.random.default_rng(0)
    radius = _typical_radius(atlas)
    grid = _grid_for(atlas, radius, np.median([_spacing_along_world(lesson.case.grid) for lesson in lessons], axis=0))
    labeller = Labeller(untrained(atlas.votes, len(atlas.mean.bands), rng), grid, atlas.votes, _is_symmetric(atlas))
    optimiser = Muon(labeller.network)
    centres = np.argwhere(labeller.labelled > 0.2 * labeller.labelled.max())
    order = np.concatenate([rng.permutation(len(lessons)) for _ in range(steps // len(lessons) + 1)]).tolist()
    for step in tracked(range(steps), progress, "Training the network"):
        case, fits = lessons[order[step]].case, lessons[order[step]].fits
        tile = _tile_near(rng.choice(centres), labeller, rng)
        mirrored = labeller.symmetric and rng.random() < 0.5
        shown = (
            (*tile[:-1], slice(grid.shape[-1] - tile[-1].stop, grid.shape[-1] - tile[-1].start)) if mirrored else tile
        )
        fit = _disturbed(on_grid(fits[int(rng.integers(len(fits)))], grid.cropped(shown)), radius, rng)
        bands, seen = seen_through(fit, case.image)
        truth = sample_nearest(case.labels, fit.moving_indices(case.grid, seen.shape))
        if mirrored:
            bands, seen, truth = bands[..., ::-1], seen[..., ::-1], truth[..., ::-1]
        chances, back = labeller.tile_chances(_repainted(bands, rng), seen, tile)
        back(_slope(chances, truth, seen))
        optimiser.step(_RATE * min((step + 1) / _WARM_UP, 1, 1.5 * (1 - step / steps)))
    for layer in labeller.network.layers:  # as a file holds them, so that saving changes no result
        layer.matrix[:] = layer.matrix.astype(np.float16)
    return labeller


def _slope(chances: Array, truth: Array, seen: Array) -> Array:
    """The loss's slope by the logits. The Dice is that of all labels together, scaled to weigh about as much."""
    found, labelled = (1 - chances[0]) * seen, (truth > 0) * seen
    overlap = 2 * np.vdot(found, labelled) / (found.sum() + labelled.sum() + 1e-6)
    by_background = (overlap - 2 * labelled) * chances[0]
    slope = chances * (1 + by_background)
    slope[0] -= by_background
    slope -= truth == np.arange(len(chances)).reshape(-1, *[1] * truth.ndim)
    return slope * seen


def _disturbed(fit: Deformation, radius: float, rng: np.random.Generator) -> Deformation:
    ndim, strength = fit.grid.ndim, rng.uniform(0.4, 1.6)
    linear = rng.normal(0, _STRETCH, (ndim, ndim)) + np.eye(ndim) * rng.normal(0, _SIZE)
    motion = mixed(np.column_stack([linear, rng.normal(0, _SHIFT * radius, ndim)]), centred_positions(fit.grid))
    motion += resize(rng.normal(0, _BEND * radius, (ndim, *[4] * ndim)), fit.grid.shape)
    return fit.with_field(fit.field + strength * motion)


def _repainted(bands: Array, rng: np.random.Generator) -> Array:
    """With another gamma and a bias field."""
    gamma = math.exp(rng.normal(0, _SHADING))
    shading = resize(rng.normal(0, _SHADING, (len(bands), *[3] * (bands.ndim - 1))), bands.shape[1:])
    return np.maximum(bands + 0.1, 0.01) ** gamma * np.exp(shading)


def _tile_near(centre: Array, labeller: Labeller, rng: np.random.Generator) -> Box:
    shape = np.array(labeller.tile_shape)
    first = np.clip(centre - shape * rng.uniform(0.2, 0.8, len(shape)), 0, labeller.grid.shape - shape).astype(int)
    return tuple(map(slice, first.tolist(), (first + shape).tolist()))


def _typical_radius(atlas: Atlas) -> float:
    """In mm, from volume over surface, so that it is small for a thin structure; at most that of a ball as large."""
    labels, ndim = atlas.label_numbers, atlas.grid.ndim
    sizes = np.bincount(labels.ravel(), minlength=len(atlas.values))
    faces = np.zeros(len(sizes))
    for axis in range(ndim):
        before, after = labels.swapaxes(0, axis)[:-1], labels.swapaxes(0, axis)[1:]
        faces += np.bincount(np.concatenate([before[before != after], after[before != after]]), minlength=len(sizes))
    # A ball has 3/2 times as many faces as its surface, and a disc 4/pi times.
    radii = {2: 8 / np.pi, 3: 4.5}[ndim] * sizes[1:] / np.maximum(faces[1:], 2 * ndim)
    return float(np.clip(np.median(radii), 2, min(labels.shape) / 2) * atlas.grid.spacing.mean())


def _spacing_along_world(grid: Grid) -> Array:
    """In the order of an upright grid's axes."""
    return grid.spacing[np.abs(grid.axes).argmax(1)][::-1]


def _grid_for(atlas: Atlas, radius: float, voxel: Array) -> Grid:
    """Around the labels, as fine as their `radius` needs and the cases' `voxel` allows."""
    ndim = atlas.grid.ndim
    needed = radius / _ACROSS[ndim]
    spacing = np.maximum(np.clip(voxel, needed, _THICKER * needed), voxel.prod() ** (1 / ndim))
    box = atlas.grid.cropped(bounding_box(atlas.label_numbers > 0))
    extent = box.extent + 2 * _MARGIN * radius
    spacing *= max(np.prod(extent / spacing) * len(atlas.values) / _MOST_CHANCES, 1) ** (1 / ndim)
    shape = BLOCK * np.maximum(np.ceil(extent / spacing / BLOCK - 0.25), 2)
    return Grid.upright(tuple(shape), spacing, box.centre - ((shape - 1) * spacing / 2)[::-1])


def _is_symmetric(atlas: Atlas) -> bool:
    """Whether every label, and the image about them, looks the same with left and right exchanged."""
    box = bounding_box(atlas.label_numbers > 0)
    labels, bands = atlas.label_numbers[box], atlas.mean.cropped(box).bands
    same = np.mean((labels == labels[..., ::-1])[labels > 0])
    return bool(min(same, np.corrcoef(bands.ravel(), bands[..., ::-1].ravel())[0, 1]) > _SYMMETRY)
