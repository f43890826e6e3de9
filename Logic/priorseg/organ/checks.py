"""How far an outline can be trusted, as a whole and at each point, whichever path found it."""

import numpy as np
from scipy import spatial

from priorseg.appearance.matches import TYPICAL_DISTANCE
from priorseg.appearance.sampling import profiles, sample_depths
from priorseg.core.grid import Grid
from priorseg.core.image import Image
from priorseg.core.measures import dice
from priorseg.core.types import Array
from priorseg.mrep.atoms import dot
from priorseg.mrep.boundary import Surface, implied_boundary
from priorseg.organ.model import OrganModel

_ODD_MATCH, _MOST_ODD = 6.0, 0.25
_MOST_ODD_IF_ANONYMOUS = 0.35  # such intensities vary less by patch, so 1.4 times as much looks odd
_MOST_OUTSIDE = 0.1
_VOLUME_FACTOR = 2.2
_LEAST_OVERLAP, _LEAST_CONFIDENCE = 0.7, 0.4


def of_nearest_patch(model: OrganModel, values: Array) -> Array:
    """A value for each patch, spread to each boundary point."""
    points = implied_boundary(model.mean).points
    return values[spatial.KDTree(points[: len(values)]).query(points)[1]]


def local_match(model: OrganModel, image: Image, surface: Surface, normals: Array) -> Array:
    """(P,) the geometric match of each point's patches, over what the training cases lead one to expect."""
    samples = profiles(image, surface.points, normals, sample_depths(model.depth))
    return of_nearest_patch(model, model.match("geometric").distances(samples) / TYPICAL_DISTANCE)


def confidence(model: OrganModel, surface: Surface, match: Array) -> Array:
    """(P,) from 0 to 1: high where the intensities match and the prior explains the boundary's place."""
    prior = model.boundary_prior
    away = surface.points - surface.centre() - prior.mean.points + prior.mean.centre()
    unexplained = dot(away - prior.explained(away, 0.3 * model.depth), surface.normals())
    return 1 / (1 + match / _ODD_MATCH) / (1 + (unexplained / (0.4 * model.depth)) ** 2)


def outline_doubts(model: OrganModel, surface: Surface, match: Array, scan: Image) -> dict[str, object]:
    areas = surface.areas() / surface.areas().sum()
    indices = scan.grid.to_index(surface.points)
    outside = areas @ np.any((indices < -1) | (indices > scan.grid.shape), axis=1)
    odd = areas @ (match > _ODD_MATCH)
    most_odd = _MOST_ODD_IF_ANONYMOUS if model.is_anonymous else _MOST_ODD
    streaked = scan.kind == "cone beam" and model.one_patient  # it looks odd wherever the outline lies
    volume = surface.volume() / 1000
    known = [Surface(case.contour, surface.quads).volume() / 1000 for case in model.cases]
    least, most = min(known), max(known)
    usual = least / _VOLUME_FACTOR < volume < most * _VOLUME_FACTOR
    needs_ct = model.settings.modality == "ct"
    return {
        f"The intensities along {odd:.0%} of the boundary are unlike the training cases'.": (
            odd > most_odd and not streaked
        ),
        f"{outside:.0%} of the boundary lies outside the scan, so the volume is too small.": outside > _MOST_OUTSIDE,
        f"The volume, {volume:.3g} ml, is far from the training cases' {least:.3g} to {most:.3g} ml.": not usual,
        "The model is for CT, but the scan is not in Hounsfield units.": needs_ct and scan.kind == "other",
    }


def population_doubts(surface: Surface, registered: Surface, confidences: Array, grid: Grid) -> dict[str, object]:
    """The `registered` mean image and the medial model fail on different strangers, so each checks the other."""
    overlap, sure = dice(surface.mask(grid), registered.mask(grid)), float(np.mean(confidences))
    return {
        f"The registered mean image puts the organ elsewhere (Dice {overlap:.2f}).": overlap < _LEAST_OVERLAP,
        f"The outline's mean confidence is only {sure:.2f}; check it.": sure < _LEAST_CONFIDENCE,
    }
