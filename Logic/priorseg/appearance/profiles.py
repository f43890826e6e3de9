"""Intensity profiles along the boundary's normals: the finest appearance, which places the boundary at the end."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from priorseg.appearance.sampling import Volume
from priorseg.core.types import Array
from priorseg.mrep.topology import neighbour_mean

HALF = 7
"""Samples of a profile on each side of the boundary."""
T: dict[str, Any] = {
    "nu": 10.0,
    "rounds": 4,
    "floor": 0.03,
    "tail": 8.0,
    "level": 1.0,
    "meanblend": 0.0,
    "costblend": 1,
}


def profile_depths(depth: float) -> Array:
    return np.arange(-HALF, HALF + 1) * depth / HALF


@dataclass(frozen=True, eq=False)
class ProfileModel:
    """A Gaussian for each boundary point's profile: `mean` (P, D) and `whitening` (P, D, D)."""

    mean: Array
    whitening: Array
    depth: float

    @classmethod
    def learn(cls, profiles: Array, quads: Array, depth: float) -> ProfileModel:
        """From `profiles` (cases, P, D). Neighbouring points share their covariances, so that few cases suffice."""
        cases, count, size = profiles.shape
        blend = neighbour_mean(quads).astype(np.float32)
        mean = profiles.mean(0)
        centred = (profiles - mean).transpose(1, 2, 0)
        steps = (mean - blend @ mean)[..., None]
        scatter = (centred @ centred.swapaxes(1, 2) + 4 * steps @ steps.swapaxes(1, 2)).reshape(count, -1) / cases
        for _ in range(T["rounds"]):
            scatter = (scatter + blend @ scatter) / 2
        share = T["nu"] / (T["nu"] + cases)
        pooled = scatter.mean(0).reshape(size, size)
        typical = np.trace(pooled) / size + 1
        covariances = (1 - share) * scatter.reshape(count, size, size) + share * pooled
        covariances += typical * (T["floor"] * np.eye(size) + T["level"])
        mean = mean + T["meanblend"] * (blend @ mean - mean)
        return cls(mean, np.linalg.inv(np.linalg.cholesky(covariances)).astype(np.float32), depth)

    def costs(self, image: Volume, points: Array, normals: Array, reach: int) -> tuple[Array, Array]:
        """Offsets (O,) in mm along the normals, and each point's mean squared whitened misfit (P, O) at each."""
        step = self.depth / HALF / 2
        long = image.along(points, normals, step * np.arange(-2 * HALF - reach, 2 * HALF + reach + 1))
        windows = sliding_window_view(long, 4 * HALF + 1, axis=1)[..., ::2]
        whitened = (windows - self.mean[:, None]) @ self.whitening.swapaxes(1, 2)
        return step * np.arange(-reach, reach + 1), np.einsum("pod,pod->po", whitened, whitened) / (2 * HALF + 1)
