"""Labelling an image with an atlas."""

import time
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import SimpleITK as sitk

from priorseg.atlas.fitting import fit_mean
from priorseg.atlas.model import Atlas
from priorseg.atlas.result import AtlasResult
from priorseg.atlas.votes import Votes
from priorseg.core.conversion import to_image
from priorseg.core.deformation import Deformation
from priorseg.core.errors import InputError, one_of
from priorseg.core.geometry import transformed, within
from priorseg.core.grid import Grid
from priorseg.core.image import THINNEST, Image
from priorseg.core.intensities import normalised
from priorseg.core.overlay import draw_overlay
from priorseg.core.padding import without_padding
from priorseg.core.planes import flat_grid
from priorseg.core.progress import Progress, part
from priorseg.core.result import Verdict
from priorseg.core.sampling import sample_linear
from priorseg.core.structures import Structures
from priorseg.core.threads import one_blas_thread
from priorseg.core.transforms import everywhere
from priorseg.core.types import Array
from priorseg.core.warping import slabs
from priorseg.morphon.contrast import Contrast, made_alike
from priorseg.morphon.engine import Estimate
from priorseg.morphon.regularisers import DEFAULT_REGULARIZATION, REGULARIZATIONS
from priorseg.morphon.start import find_start, start_across_contrasts

_MARGIN = 0.2  # of the atlas's size: how much of the image is kept around where the atlas starts
_SMOOTHING = 0.45  # elements
_LEAST_AGREEMENT = 0.8  # of the usual
_MOST_DISSENT = 1.5  # times the usual
_LEAST_DISSENT = 0.08  # less is never worth a look
_LEAST_SEEN = 0.8
_CLEARLY_BETTER = 0.15  # in agreement
_VOLUME_FACTOR = 2.0


@one_blas_thread()
def segment_with_atlas(
    image: sitk.Image, atlas: Atlas, regularization: str = DEFAULT_REGULARIZATION, *, progress: Progress | None = None
) -> AtlasResult:
    """Find `atlas` in `image` and carry its labels over, onto the image's own grid.

    "affine" and "sdm" use the mean image alone. With "elastic" or "sdm+elastic" its network then refines the labels.
    The mean is fitted as in Sjöstrand et al., Section 2.2, doi:10.1007/978-3-642-04268-3_82.

    >>> result = priorseg.segment_with_atlas(images[3], priorseg.train_atlas(images[:3], labels[:3], steps=0))
    >>> list(result.volumes)
    [1, 2, 3]
    """
    began = time.perf_counter()
    one_of(regularization, REGULARIZATIONS, "regularization")
    part(progress)(0, "Finding the start")
    whole = _like_atlas(Image.of(image), atlas)
    near, fit, contrast = _fitted(atlas, whole, regularization, part(progress, 0.05, 0.4))
    final = fit[-1]
    found = final.deformation
    refined = "elastic" in regularization and contrast != "different"
    votes, sureness = _voted(atlas, near, fit, refined, part(progress, 0.4, 1))
    measures = {"agreement": final.agreement, "contrast": contrast, **sureness}

    grid = Grid.of(image)
    box = whole.grid.box_around(votes.grid.corners, votes.grid.spacing.max(), THINNEST)
    sigma = 0.0 if refined and atlas.labeller else _SMOOTHING * atlas.grid.spacing.mean()
    numbers, confidence = votes.decided(whole.grid.cropped(box), sigma)
    labels = np.zeros(whole.grid.shape, atlas.values.dtype)
    labels[box] = atlas.values[numbers]
    structures = Structures.from_labels(labels.reshape(grid.shape), grid, atlas.names)
    sides = iter(box)
    voted = grid.cropped(tuple(next(sides) if n > 1 else slice(None) for n in grid.shape))
    doubts = _doubts(atlas, final, measures, whole.grid, structures)
    return AtlasResult(
        verdict=Verdict.of(doubts),
        seconds=time.perf_counter() - began,
        settings={"regularization": regularization, "training_cases": atlas.case_count},
        measured=measures,
        overlay=partial(draw_overlay, sitk.Image(image), structures),
        structures=structures,
        find_deformation=partial(everywhere, found, atlas.grid, grid),
        labelled_confidence=partial(to_image, confidence.clip(0, 1).reshape(voted.shape), voted),
        warp_atlas=partial(_warped_mean, atlas.mean, found, grid),
    )


def _like_atlas(image: Image, atlas: Atlas) -> Image:
    if image.grid.ndim != atlas.grid.ndim:
        raise InputError(f"The image is {image.grid.ndim}D and the atlas {atlas.grid.ndim}D; choose another atlas.")
    bands = len(atlas.mean.bands)
    if bands not in (1, len(image.bands)):
        raise InputError(f"The atlas needs images of {bands} bands, and this one has {len(image.bands)}.")
    return image.grey() if bands == 1 else image


def _fitted(
    atlas: Atlas, whole: Image, regularization: str, progress: Progress
) -> tuple[Image, Sequence[Estimate], Contrast]:
    """The part of the image about the atlas, `fit_mean` to it, and its contrast against the atlas's.

    Another contrast is assumed if only one of the two is in Hounsfield units, or if that fits clearly better.
    """

    def around(affine: Array) -> tuple[Image, Deformation]:
        near = without_padding(whole.around(transformed(affine, atlas.grid.corners), _MARGIN), atlas.mean)[0]
        return near.shrunk(float(atlas.grid.spacing.mean())), Deformation.from_affine(atlas.grid, affine)

    def unlike() -> tuple[Image, Sequence[Estimate], Contrast]:
        near, placed = around(start_across_contrasts(atlas.mean, whole))
        target, near = made_alike(atlas.target, near, "different", placed)[1]
        return near, fit_mean(target, atlas.sdm, near, placed, regularization, progress), "different"

    if atlas.image_kind and (atlas.image_kind == "other") != (whole.kind == "other"):
        return unlike()
    start = find_start(atlas.mean, whole)
    near, placed = around(start.affine)
    near = normalised(near)
    if start.inverted:
        near = near.with_values(1 - near.bands)
    fit = fit_mean(atlas.target, atlas.sdm, near, placed, regularization, progress)
    if fit[-1].agreement < _LEAST_AGREEMENT * atlas.usual_agreement:
        other = unlike()
        if other[1][-1].agreement > fit[-1].agreement + _CLEARLY_BETTER:
            return other
    return near, fit, "inverted" if start.inverted else "same"


def _voted(
    atlas: Atlas, near: Image, fit: Sequence[Estimate], refined: bool, progress: Progress
) -> tuple[Votes, dict[str, float]]:
    """The labels' chances, from the network or the examples if they are to be `refined`, and how sure those are."""
    found = fit[-1].deformation
    if refined and atlas.labeller:
        votes = atlas.labeller.vote(near, [estimate.deformation for estimate in fit], progress)
        consensus = votes.overlap(atlas.carried_labels(found, votes.grid))
        return votes, {"consensus": consensus, "certainty": votes.certainty()}
    if refined and len(atlas.examples):
        votes, consensus = atlas.label_fusion.vote(near, fit, len(atlas.names), progress)
        return votes, {"consensus": consensus}
    return Votes.none(near.grid, len(atlas.names)).plus(atlas.carried_labels(found, near.grid), 1), {"consensus": 1.0}


def _doubts(
    atlas: Atlas, final: Estimate, measures: Mapping[str, Any], image: Grid, structures: Structures
) -> dict[str, object]:
    agreement, consensus, contrast = (measures[name] for name in ("agreement", "consensus", "contrast"))
    certainty = measures.get("certainty", 1.0)
    at = final.deformation.moving_indices(image, atlas.grid.shape)[:, atlas.label_numbers > 0]
    seen = within(at, image.shape).mean()
    odd = [
        one.name
        for one, (least, greatest) in zip(structures, atlas.volume_ranges, strict=True)
        if not least / _VOLUME_FACTOR <= one.voxels * image.voxel_volume <= greatest * _VOLUME_FACTOR
    ]
    return {
        f"The image agrees poorly with the atlas ({agreement:.2f}; training images {atlas.usual_agreement:.2f}).": (
            agreement < _LEAST_AGREEMENT * atlas.usual_agreement
        ),
        f"Examples and mean differ on the outline ({consensus:.2f}; training images {atlas.usual_consensus:.2f}).": (
            _is_low(consensus, atlas.usual_consensus)
        ),
        f"The network is unsure of the outline ({certainty:.2f}; training images {atlas.usual_certainty:.2f}).": (
            _is_low(certainty, atlas.usual_certainty)
        ),
        "The image's contrast is the reverse of the atlas's.": contrast == "inverted",
        "The image is another kind of scan than the atlas's, so only the mean's own labels were carried over.": (
            contrast == "different"
        ),
        f"About {1 - seen:.0%} of the labelled anatomy lies outside the image.": seen < _LEAST_SEEN,
        f"Far smaller or larger than in any training image: {', '.join(odd)}.": odd,
    }


def _is_low(overlap: float, usual: float) -> bool:
    return 1 - overlap > max(_MOST_DISSENT * (1 - usual), _LEAST_DISSENT)


@one_blas_thread()
def _warped_mean(mean: Image, deformation: Deformation, grid: Grid) -> sitk.Image:
    flat = flat_grid(grid)
    values = np.empty((len(mean.bands), *flat.shape), np.float32)
    for rows, slab in slabs(flat):
        at = deformation.fixed_indices(mean.grid, slab)
        values[:, rows] = sample_linear(mean.bands, at) * within(at, mean.grid.shape)
    return to_image(values.reshape(-1, *grid.shape), grid)
