"""Segmenting organs with their models, from coarse to fine."""

from __future__ import annotations

import time
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import SimpleITK as sitk
from numpy.typing import ArrayLike
from scipy import spatial

from priorseg.appearance.sampling import Volume
from priorseg.core.errors import InputError
from priorseg.core.progress import Progress, part
from priorseg.core.types import Array
from priorseg.mrep.atoms import MRep, dot
from priorseg.mrep.boundary import Surface, implied_boundary
from priorseg.mrep.fitting import fit_points
from priorseg.mrep.geodesics import exp_map
from priorseg.mrep.legality import is_legal
from priorseg.organ.inputs import VOXELS_PER_RADIUS, Source, checked_landmarks
from priorseg.organ.model import OrganModel
from priorseg.organ.posterior import atom_basis, maximise, nearest_coefficients
from priorseg.organ.refinement import refine
from priorseg.organ.result import OrganResult, OrganResults
from priorseg.organ.settings import MatchName, checked_match
from priorseg.organ.start import placed_prior

_CROP_MARGIN = 1.4  # organ radii about the start


def segment_organ(
    image: sitk.Image,
    model: OrganModel,
    match: str = "geometric",
    landmarks: ArrayLike | None = None,
    *,
    as_published: bool = False,
    progress: Progress | None = None,
) -> OrganResult:
    """Find `model`'s organ in a 3D image.

    `match` is "global", "clustered" or "geometric". `landmarks` are the base and the apex, (2, 3) in LPS mm; without
    them the whole scan is searched. `as_published` leaves out what is added to the method of Stough et al.
    """
    return segment_organs(image, [model], match, landmarks, as_published=as_published, progress=progress)[0]


def segment_organs(
    image: sitk.Image,
    models: Sequence[OrganModel],
    match: str = "geometric",
    landmarks: ArrayLike | None = None,
    *,
    as_published: bool = False,
    progress: Progress | None = None,
) -> OrganResults:
    """Like `segment_organ` for several organs. Where two would overlap, each gives way by half."""
    if not 0 < len(models) < 256 or not all(isinstance(model, OrganModel) for model in models):
        raise InputError(
            "Segmenting needs 1 to 255 organ models; train one with train_organ, or open it with load_model."
        )
    source, name = Source(image), checked_match(match)
    clicks = checked_landmarks(landmarks, source)
    found = [
        _search(source, model, name, clicks, as_published, part(progress, k / len(models), (k + 1) / len(models)))
        for k, model in enumerate(models)
    ]
    results: list[OrganResult] = []
    for organ in found:
        others = [other.surface for other in found if other is not organ and not as_published]
        results.append(_finish(source, organ, _clear_of(organ.surface, others), results))
    part(progress)(1.0, "Done")
    return OrganResults(tuple(results))


@dataclass(frozen=True, eq=False)
class _Found:
    model: OrganModel
    match: MatchName
    as_published: bool
    image: Volume
    start: MRep
    mrep: MRep
    surface: Surface
    seconds: float


def _search(
    source: Source, model: OrganModel, name: MatchName, landmarks: Array | None, as_published: bool, report: Progress
) -> _Found:
    began = time.perf_counter()
    report(0.0, f"Finding the {model.name}")
    prior = placed_prior(source, model, landmarks, as_published=as_published)
    centre, template = implied_boundary(prior.mean).centre(), model.template
    image = source.around(centre, template.reach(_CROP_MARGIN), template.radius / VOXELS_PER_RADIUS)
    image = model.standardised(image, centre)
    calm = model.calmed(image)
    basis = prior.basis(with_generic=not as_published)
    coefficients = np.zeros(len(basis))
    if landmarks is None or not as_published:
        coefficients = nearest_coefficients(prior.mean, basis, template.register(calm, centre))
    report(0.4, f"Fitting the {model.name}'s pose and shape")
    match, smoothed = model.match(name, as_published=as_published), model.for_regions(image)
    for _ in range(3 if as_published else 1):
        coefficients = maximise(prior.mean, basis, coefficients, smoothed, match, model.depth)
    mrep = exp_map(prior.mean, coefficients @ basis)
    report(0.6, f"Fitting the {model.name}'s atoms")
    basis = atom_basis(mrep)
    mrep = exp_map(mrep, maximise(mrep, basis, np.zeros(len(basis)), smoothed, match, model.depth) @ basis)
    surface, calm = implied_boundary(mrep), model.for_profiles(calm)
    if not as_published:
        report(0.8, f"Refining the {model.name}'s boundary")
        surface = refine(surface, calm, model.profile_model, model.boundary_prior)
    return _Found(model, name, as_published, calm, prior.mean, mrep, surface, time.perf_counter() - began)


def _finish(source: Source, found: _Found, surface: Surface, earlier: list[OrganResult]) -> OrganResult:
    began, model, mrep = time.perf_counter(), found.model, found.mrep
    if not (found.as_published and is_legal(mrep)):
        mrep = fit_points(mrep, found.start, surface.points)
    boundary = implied_boundary(mrep)
    offsets = np.zeros(len(boundary.points)) if found.as_published else _heights(surface, boundary)
    surface = boundary.offset(offsets)
    box, inside = surface.boxed_mask(source.grid)
    for other in earlier:
        taken = np.zeros(source.grid.shape, bool)
        taken[other.box] = other.inside
        inside &= ~taken[box]
    anchors = implied_boundary(model.mean).points
    types = model.region_types().of_patch
    ones = np.ones(len(offsets))
    return OrganResult(
        name=model.name,
        image=source.image,
        surface=surface,
        mrep=mrep,
        offsets=offsets,
        region_types=types[spatial.KDTree(anchors[: len(types)]).query(anchors)[1]],
        local_match=ones,
        confidence=ones,
        start=implied_boundary(found.start),
        box=box,
        inside=inside,
        status="review",
        reasons=("The result is not checked yet.",),
        seconds=found.seconds + time.perf_counter() - began,
        match=found.match,
        as_published=found.as_published,
        settings=model.settings,
    )


def _heights(surface: Surface, above: Surface) -> Array:
    """(P,) how far along each normal of `above` the nearby `surface` lies."""
    tree, normals, own = spatial.KDTree(surface.points), surface.normals(), above.normals()
    heights = dot(surface.points - above.points, own)
    for _ in range(2):
        points = above.points + heights[:, None] * own
        distances, nearest = tree.query(points, 3)
        slopes = dot(normals[nearest], own[:, None])
        weights = np.maximum(slopes, 0) / (distances + 1e-6)
        gaps = dot(surface.points[nearest] - points[:, None], normals[nearest])
        heights += (weights * gaps).sum(1) / (weights.sum(1) + 1e-9)
    return heights


def _clear_of(surface: Surface, others: Sequence[Surface]) -> Surface:
    """`surface` drawn back by half of its depth within each of the `others`."""
    for other in others:
        distances, nearest = spatial.KDTree(other.points).query(surface.points)
        depths = dot(other.points[nearest] - surface.points, other.normals()[nearest])
        surface = surface.offset(-np.where(depths > 0.3 * distances, depths, 0) / 2)
    return surface
