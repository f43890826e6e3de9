"""The last stage: a bounded, smooth shift of the boundary along its normals, finer than the atoms can make."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import linalg, spatial

from priorseg.appearance.profiles import ProfileModel
from priorseg.appearance.sampling import Volume
from priorseg.core.pca import principal_components
from priorseg.core.types import Array
from priorseg.mrep.atoms import dot
from priorseg.mrep.boundary import Surface
from priorseg.mrep.prior import MOST_MODES, generic_fields, generic_share, pose_fields
from priorseg.mrep.topology import neighbour_mean

T: dict[str, Any] = {
    "fine": 0.03,
    "width": 0.35,
    "count": 120,
    "weight": 150.0,
    "sharp": 4.0,
    "widths": ((0.3, 0.2, 0.12), (0.12, 0.08), (0.08, 0.06)),
    "slide": 1,
    "costblend": 1,
    "generic": 1.0,
    "keep": 0.0,
}


@dataclass(frozen=True, eq=False)
class BoundaryPrior:
    """How the contours vary about their `mean`: `fields` (K, P, 3) and `ripples` (L, P) along the normals."""

    mean: Surface
    fields: Array
    ripples: Array

    @classmethod
    def learn(cls, contours: Array, quads: Array) -> BoundaryPrior:
        """From corresponding points (cases, P, 3)."""
        found = principal_components(contours.reshape(len(contours), -1), MOST_MODES)
        mean = Surface(found.mean.reshape(-1, 3), quads)
        radius, share = mean.radius(), generic_share(len(contours))
        learned = (found.modes * np.sqrt((1 - share) * found.variances)[:, None]).reshape(-1, *mean.points.shape)
        generic = T["generic"] * np.sqrt(share) * generic_fields(mean.points, radius)
        fields = np.concatenate([pose_fields(mean.points, radius), learned, generic])
        # The leading eigenfunctions of a Gaussian kernel, found on a quarter of the points (Nyström's method).
        places = np.hstack([mean.points / radius, 0.2 * mean.normals()]) / T["width"]
        kernel = np.exp(-spatial.distance.cdist(places[: len(places) // 4 + 2], places, "sqeuclidean") / 2)
        values, vectors = np.linalg.eigh(kernel[:, : len(kernel)])
        ripples = (vectors[:, -T["count"] :] / np.sqrt(np.maximum(values[-T["count"] :], 1e-6))).T @ kernel
        return cls(mean, fields.astype(np.float32), (T["fine"] * radius * ripples).astype(np.float32))


def refine(start: Surface, image: Volume, profiles: ProfileModel, prior: BoundaryPrior) -> Surface:
    blend = neighbour_mean(start.quads)
    areas = prior.mean.areas()
    weights = T["weight"] * areas / areas.sum()
    mean = prior.mean.points + start.centre() - prior.mean.centre()
    fields = prior.fields.reshape(len(prior.fields), -1)
    count = len(fields)
    coefficients = np.zeros(count + len(prior.ripples))
    trust = 300 / len(mean) / (0.1 * profiles.depth) ** 2
    coefficients[:count] = np.linalg.solve(
        trust * fields @ fields.T + np.eye(count), trust * fields @ (start.points - mean).ravel()
    )
    surface = start
    for widths in T["widths"]:
        normals = surface.normals()
        offsets, costs = profiles.costs(image, surface.points, normals, int(np.ceil(widths[0] * 14 * 3)))
        costs = T["sharp"] * np.log(costs + 0.3)
        for _ in range(T["costblend"]):
            costs = (costs + blend @ costs) / 2
        basis = np.concatenate([np.einsum("kpi,pi->kp", prior.fields, normals.astype(np.float32)), prior.ripples])
        at_mean = dot(mean - surface.points, normals)
        shifts = np.zeros(len(normals))
        for width in profiles.depth * np.repeat(widths, 2):
            logits = -costs - (offsets - shifts[:, None]) ** 2 / (2 * width**2)
            chances = np.exp(logits - logits.max(1, keepdims=True))
            chances /= chances.sum(1, keepdims=True)
            expected = chances @ offsets
            sharpness = np.clip(1 - (chances @ offsets**2 - expected**2) / width**2, 0.25, 1)
            stiffness = weights * sharpness / width**2
            rooted = basis * np.sqrt(stiffness).astype(np.float32)
            wanted = shifts + (expected - shifts) / sharpness - at_mean
            coefficients = linalg.solve(
                rooted @ rooted.T + np.eye(len(basis)), basis @ (stiffness * wanted), assume_a="pos"
            )
            shifts = at_mean + coefficients @ basis
        moved = surface.points + shifts[:, None] * normals
        if T["slide"]:
            slid = mean + (coefficients[:count] @ fields).reshape(-1, 3) - moved
            moved += T["slide"] * (slid - dot(slid, normals)[:, None] * normals)
        surface = Surface(moved, start.quads)
    return surface
