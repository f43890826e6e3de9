"""Peaks that stand out from normal uptake, and the numbers by which the classifier judges them."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from priorseg.bonescan.atlas_space import LABEL_GRID
from priorseg.bonescan.model import SkeletonModel
from priorseg.core.sampling import resize, sample_linear, smooth
from priorseg.core.types import Array
from priorseg.findings.normal import COARSE, FINE, AtlasScan, NormalUptake, departures

FAMILIES = (
    ("skull",), ("cervical spine",), ("thoracic spine",), ("lumbar spine", "sacrum"), ("sternum", "clavicle"),
    ("ribs",), ("scapula",), ("humerus",), ("distal humerus", "forearm", "hand"), ("ilium", "ischium and pubis"),
    ("proximal femur", "femoral shaft"), ("distal femur", "lower leg"), ("foot",),
)  # fmt: skip
"""Regions whose hot spots behave alike."""
FEATURE_SET = 1
"""Models record this. Raise it with any change to the features or their order, which would spoil stored models."""
SCAN_WIDE_FEATURES = 3
"""The first features describe the whole scan: its scatter at two sizes, and the candidate's rank in it."""
RANK = 2  # as log(1 + rank)
LEVEL, LEVEL_BEHIND = 33, 36  # the peak's, and the other view's less that
PLACE_FEATURES = 3 + len(FAMILIES) + 3
"""The last features: the view, row and column, the maps of `anatomy` there, and their sum over the FAMILIES."""
_LEAST_SCORE = 1.7  # standard deviations
_LEAST_LEVEL = np.log1p(0.8)  # fainter than soft tissue
_MOST_CANDIDATES = 1000  # a scan gives about 200; this bounds the work on an image of noise
_RINGS = np.array([2.2, 4, 7, 12])  # radii, in elements of FINE
_COMPASS = np.array([np.sin(np.arange(8) * np.pi / 4), np.cos(np.arange(8) * np.pi / 4)])
_NEIGHBOURS = np.indices((3, 3)).reshape(2, 9, 1) - 1
_TRUNK = np.s_[:, 40:130:2, 25:63:2]  # of COARSE


@dataclass(frozen=True, eq=False)
class Candidates:
    """Per candidate its view (0 anterior), its `places` (2, n) in FINE, and its `features` (n, features)."""

    views: Array
    places: Array
    features: Array

    def distances(self) -> Array:
        """(n, n), in elements of FINE, whatever the views."""
        return _distances(self.places)


def find_candidates(scan: AtlasScan, normal: NormalUptake, skeleton: SkeletonModel) -> Candidates:
    residual = scan.residual(normal.mean)
    bands = departures(residual)
    levels = smooth(residual + normal.mean, [0.9, 0.9])
    scores = (bands[:3] / normal.spread[:3]).max(0)
    # Peaks of the residual alone would also arise wherever a bone lies a little beside its place in the atlas.
    relief = levels - 0.6 * normal.mean
    relief -= 0.7 * smooth(relief, [3, 3])
    views, rows, columns = _peaks(relief, scan.scanned & (levels > _LEAST_LEVEL))
    score = _between(scores, views, rows, columns)
    kept = np.argsort(-score, kind="stable")[: min(int((score > _LEAST_SCORE).sum()), _MOST_CANDIDATES)]
    views = views[kept]
    places = np.array([rows[kept], columns[kept]])
    features = [
        *_departure_features(bands, normal, views, places),
        *_shape_features(levels, normal.mean, views, places),
        *_place_features(skeleton, views, places),
    ]
    return Candidates(views, places, np.vstack(features).T.astype(np.float32))


def _peaks(relief: Array, allowed: Array) -> tuple[Array, ...]:
    across = np.maximum(np.maximum(relief[..., :-2], relief[..., 2:]), relief[..., 1:-1])
    around = np.maximum(np.maximum(across[:, :-2], across[:, 2:]), across[:, 1:-1])
    found = np.flatnonzero((relief[:, 1:-1, 1:-1] == around) & allowed[:, 1:-1, 1:-1])
    views, rows, columns = np.unravel_index(found, around.shape)
    return views, rows + 1, columns + 1


def _departure_features(bands: Array, normal: NormalUptake, views: Array, places: Array) -> list[Array]:
    """The scan-wide features, then departures here and in the other view, plain and in standard deviations."""
    both = np.stack([views, 1 - views]), *np.broadcast_to(places[:, None], (2, 2, len(views)))
    found, spread = _between(bands, *both), _between(normal.spread, *both)
    scores = found / spread
    scatter = [np.median(np.abs(bands[k][_TRUNK] / normal.spread[k][_TRUNK])) for k in (0, 3)]
    rank = np.argsort(np.argsort(-scores[1, 0], kind="stable"))
    return [
        np.outer(scatter, np.ones(len(views))), np.log1p(rank),
        found[:, 0], scores[:, 0], found[:6, 1], scores[:6, 1], np.log(spread[1:4, 0]),
        _between(normal.tail, views, *places),
    ]  # fmt: skip


def _shape_features(levels: Array, mean: Array, views: Array, places: Array) -> list[Array]:
    """The peak's height over rings around it, over its mirror image, the other view and the peaks nearby."""
    peak, usual = _at(levels, views, places), _at(mean, views, places)
    rings = np.rint(_COMPASS[:, :, None] * _RINGS).astype(int)[..., None]
    drops = peak - _at(levels, views, places[:, None, None] + rings)
    ranked = np.sort(drops, axis=0)
    mirrored = np.array([places[0], FINE[1] - 1 - places[1]])[:, None] + _NEIGHBOURS * [[[3]], [[2]]]
    nearby = places[:, None] + 2 * _NEIGHBOURS
    distances = np.where(views[:, None] == views, _distances(places), np.inf)
    rivals = [np.where((distances > 0) & (distances < reach), peak, 0).max(1, initial=0) for reach in (6, 15)]
    return [
        peak, usual, peak - usual, _at(levels, 1 - views, places) - peak, _at(mean, 1 - views, places) - usual,
        ranked[0], ranked[2], ranked[3:5].mean(0), ranked[7], drops[2::4].mean(0), drops[::4].mean(0),
        peak - _at(levels, views, mirrored).max(0),
        (_at(levels, 1 - views, nearby) - _at(mean, 1 - views, nearby)).max(0),
        np.minimum(peak - np.array(rivals), 0.5),
    ]  # fmt: skip


def _place_features(skeleton: SkeletonModel, views: Array, places: Array) -> list[Array]:
    near = anatomy(skeleton)[:, views, places[0] // 2, places[1] // 2]
    off_centre = np.abs(2 * places[1] + 1 - FINE[1]) / FINE[1]
    return [views, places[0] / FINE[0], off_centre, near, near[: len(FAMILIES)].sum(0)]


@lru_cache(maxsize=4)
def anatomy(skeleton: SkeletonModel) -> Array:
    """(15, 2, *COARSE): blurred masks of the FAMILIES, then of the bladder and of the kidneys."""
    step = LABEL_GRID.shape[0] // COARSE[0]
    labels, organs = (a[..., step // 2 :: step, step // 2 :: step] for a in (skeleton.labels, skeleton.organs))
    family_of = np.full(256, -1, np.int8)
    for region in skeleton.regions:
        family_of[region.label] = next((k for k, names in enumerate(FAMILIES) if region.bone in names), -1)
    families = family_of[labels] == np.arange(len(FAMILIES))[:, None, None, None]
    soft = np.stack([organs == 1, organs > 1])[:, None].repeat(2, 1)
    return resize(np.concatenate([families, soft]), COARSE, 1.5)


def _at(values: Array, views: Array, places: Array) -> Array:
    return values[views, places[0].clip(0, FINE[0] - 1), places[1].clip(0, FINE[1] - 1)]


def _between(values: Array, views: Array, rows: Array, columns: Array) -> Array:
    """`values` (..., 2, *COARSE) at places in FINE."""
    stacked = values.reshape(*values.shape[:-3], -1, COARSE[1])
    return sample_linear(stacked, [rows / 2 - 0.25 + views * COARSE[0], columns / 2 - 0.25])


def _distances(places: Array) -> Array:
    rows, columns = places.astype(np.float32)
    return np.sqrt((rows[:, None] - rows) ** 2 + (columns[:, None] - columns) ** 2)
