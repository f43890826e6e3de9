"""Fitting an m-rep to a mask or a surface, keeping it regular, medial and legal.

Gauss-Newton on four sums of squares: the distance between the boundaries, the spokes' slant from the normals, the
irregularity of the change from a reference (which gives correspondence), and the lack of room between spokes.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np
from scipy import linalg, ndimage, spatial

from priorseg.core.grid import Grid
from priorseg.core.sampling import sample_linear
from priorseg.core.separable import smooth
from priorseg.core.types import Array
from priorseg.mrep.atoms import MRep, dot, length, unit
from priorseg.mrep.boundary import LEVEL, Surface, implied_boundary
from priorseg.mrep.geodesics import PER_ATOM, exp_map, log_map, spread_derivatives, tip_derivatives
from priorseg.mrep.legality import FRACTIONS, cell_volumes, is_legal, spoke_room
from priorseg.mrep.topology import neighbour_mean, subdivision, tangents, topology

FROM_ELLIPSOID = (3.0, 3.0, 1.0, 1.0, 0.3, 0.3, 0.1, 0.1, 0.05, 0.05, 0.03, 0.03)
FROM_MEAN = (1.0, 0.3, 0.1, 0.05, 0.03, 0.03, 0.03)
"""The weight of regularity at each step: stiff at first, so that the whole shape moves before its parts."""

_SLANT = 0.07  # a spoke's slant in radians weighs like a gap of this many organ radii
_ROOM = 0.25  # the share of the reference's room between spokes below which it costs
_CROWDING = 0.015
_DAMPING = 0.015
_MOST_TARGET_POINTS = 1500


@dataclass(frozen=True, eq=False)
class Outline:
    """A mask's boundary as `points` with outward `normals` (N, 3), and its solid's `centre` and `covariance`."""

    points: Array
    normals: Array
    centre: Array
    covariance: Array

    @classmethod
    def of(cls, mask: Array, grid: Grid) -> Outline:
        """The outline through the faces between the voxels of `mask` and the rest."""
        box = ndimage.find_objects(mask.view(np.uint8))[0]
        pad = 3
        solid, grid = np.pad(mask[box], pad), grid.cropped(box)
        faces = np.concatenate([np.argwhere(np.diff(solid, axis=k)) + np.eye(3)[k] / 2 for k in range(3)])
        blurred = smooth(solid, np.clip(0.7 * grid.spacing.max() / grid.spacing, 0.7, 3))
        slopes = sample_linear(np.array(np.gradient(blurred)), faces.T).T
        inside = grid.to_world(np.argwhere(solid) - pad)
        covariance = np.cov(inside.T, bias=True) + grid.matrix @ grid.matrix.T / 12
        normals = -unit(slopes @ np.linalg.inv(grid.matrix))
        return cls(grid.to_world(faces - pad), normals, inside.mean(0), covariance)

    @cached_property
    def _tree(self) -> spatial.KDTree:
        return spatial.KDTree(self.points, balanced_tree=False)

    def pulls(self, surface: Surface) -> Pulls:
        """Each surface point is pulled to the outline's nearest plane, and by outline points that it is nearest to."""
        nearest = self._tree.query(surface.points, 4)[1]
        normals, own = unit(self.normals[nearest].sum(1)), surface.normals()
        gaps = dot(self.points[nearest].mean(1) - surface.points, normals)
        # A point that faces the other way has found the far wall of a thin part.
        weights = np.where(dot(normals, own) > 0, 1.0, 0.05)
        stride = -(-len(self.points) // _MOST_TARGET_POINTS)
        points, facing = self.points[::stride], self.normals[::stride]
        pulled = spatial.KDTree(surface.points).query(points)[1]
        shares = (dot(facing, own[pulled]) > 0) * 0.5 * len(own) / len(points)
        extra = np.bincount(pulled, shares, len(own))
        back = np.bincount(pulled, shares * dot(points - surface.points[pulled], own[pulled]), len(own))
        total = weights + extra
        return Pulls(unit(normals * weights[:, None] + own * extra[:, None]), (weights * gaps + back) / total, total)


@dataclass(frozen=True)
class Pulls:
    """Point i of a surface should move by `gaps[i]` mm along `directions[i]`, with importance `weights[i]`."""

    directions: Array
    gaps: Array
    weights: Array


def placed_on(mrep: MRep, outline: Outline) -> MRep:
    """`mrep` stretched onto the outline's moments. It is not turned: a round organ's axes would flip between days."""
    surface = implied_boundary(mrep)
    centre = surface.centre()
    spokes = surface.points - centre
    cones = dot(spokes, surface.normals()) * surface.areas()
    own = 0.6 * (spokes.T * cones) @ spokes / cones.sum()
    root = _power(own, 0.5)
    inverse_root = np.linalg.inv(root)
    stretch = inverse_root @ _power(root @ outline.covariance @ root, 0.5) @ inverse_root
    shift = outline.centre - stretch @ centre
    scale = np.cbrt(np.linalg.det(stretch))
    similar = mrep.transformed(scale * np.eye(3), outline.centre - scale * centre)
    return legal_towards(similar, mrep.transformed(stretch, shift))


def fit_outline(template: MRep, outline: Outline, schedule: Sequence[float] = FROM_MEAN) -> MRep:
    """The legal m-rep whose boundary lies on `outline`, with atoms that correspond to the legal `template`'s."""
    start = placed_on(template, outline)
    return fit(start, start, outline.pulls, schedule)


def remaining_offsets(surface: Surface, outline: Outline) -> Array:
    """(P,) the smooth shift along the normals that takes a fitted boundary the rest of the way to `outline`."""
    normals, blend = surface.normals(), neighbour_mean(surface.quads)
    offsets = np.zeros(len(normals))
    for _ in range(3):
        pulls = outline.pulls(surface.moved(offsets[:, None] * normals))
        change = pulls.gaps * dot(pulls.directions, normals) * np.minimum(pulls.weights, 1)
        offsets += (change + blend @ change) / 2
    return offsets


def fit_points(start: MRep, reference: MRep, points: Array) -> MRep:
    """The legal m-rep near `start` whose boundary lies on the surface with the corresponding `points`."""
    normals = Surface(points, subdivision(start.grid, LEVEL)[1]).normals()

    def pulls(surface: Surface) -> Pulls:
        return Pulls(normals, dot(points - surface.points, normals), np.ones(len(points)))

    return fit(start, reference, pulls, (0.03, 0.03, 0.03))


def fit(start: MRep, reference: MRep, pulls: Callable[[Surface], Pulls], schedule: Sequence[float]) -> MRep:
    """Take one step for each weight of regularity in `schedule`. `reference` must be legal, and the result is."""
    problem = _Problem(reference)
    mrep, last_legal = start, reference
    for stiffness in schedule:
        mrep = problem.step(mrep, pulls(implied_boundary(mrep)), stiffness, _CROWDING)
        last_legal = mrep if is_legal(mrep) else last_legal
    for crowding in _CROWDING * np.array([2, 4, 8, 16]):
        if last_legal is mrep:
            break
        mrep = problem.step(mrep, pulls(implied_boundary(mrep)), schedule[-1], crowding)
        last_legal = mrep if is_legal(mrep) else last_legal
    return legal_towards(last_legal, mrep)


def legal_towards(legal: MRep, wanted: MRep) -> MRep:
    """`wanted` if it is legal, or else the furthest legal m-rep on the geodesic to it from `legal`."""
    if is_legal(wanted):
        return wanted
    way = log_map(legal, wanted)
    return next((mrep for share in np.linspace(0.9, 0.1, 9) if is_legal(mrep := exp_map(legal, share * way))), legal)


class _Problem:
    """The penalties depend on the atoms only through their nodes: the tips, then the hubs."""

    def __init__(self, reference: MRep) -> None:
        self.grid = reference.grid
        mesh = topology(self.grid)
        self.tips = len(mesh.owner)
        self.hub_of = self.tips + mesh.owner
        self.corners = np.stack([mesh.quads, self.hub_of[mesh.quads]], 1)
        self.size = implied_boundary(reference).radius()
        self.slant_weight = _SLANT * self.size / self.tips**0.5
        self.reference = _nodes(reference)
        room = spoke_room(reference)
        # Judging each cell by the typical one too keeps a cramped reference from handing its faults down.
        self.room = np.maximum(room, 0.5 * np.median(room, axis=1, keepdims=True))
        self.hub_jacobian = np.eye(reference.radii.size * PER_ATOM).reshape(reference.radii.size, PER_ATOM, -1)[:, :3]

    def step(self, mrep: MRep, pulls: Pulls, stiffness: float, crowding: float) -> MRep:
        nodes, crowding = _nodes(mrep), crowding * self.size
        derivatives = tip_derivatives(mrep, np.zeros(mrep.radii.size * PER_ATOM))[1]
        jacobian = np.concatenate([spread_derivatives(self.grid, derivatives), self.hub_jacobian], dtype=np.float32)
        bending = np.sqrt(stiffness) * _bending(self.grid)
        root = np.sqrt(pulls.weights / pulls.weights.sum())
        matrix = subdivision(self.grid, LEVEL)[0]
        along = (root[:, None] * pulls.directions).astype(np.float32)

        def residuals(trial: Array) -> list[Array]:
            return [
                dot(matrix @ (trial - nodes)[: self.tips], along) - root * pulls.gaps,
                bending @ (trial - self.reference),
                self.slant_weight * np.sinh(2 * dot(*map(unit, self._spokes_and_tangents(trial)))) / 2,
                crowding * _shortfall(self._volumes(trial[self.corners], FRACTIONS[:, None]) / self.room),
            ]

        distance, irregularity, slant, shortfall = before = residuals(nodes)
        by_tip = (matrix.astype(np.float32)[:, :, None] * along[:, None]).reshape(len(root), -1)
        flat = jacobian[: self.tips].reshape(3 * self.tips, -1)
        hessian, gradient = (flat.T @ (by_tip.T @ by_tip) @ flat).astype(float), distance @ by_tip @ flat
        cramped = np.nonzero(shortfall > 1e-3 * crowding)
        for values, rows in (
            (irregularity, bending.astype(np.float32) @ jacobian.reshape(len(nodes), -1)),
            (slant, self._slant_rows(nodes) @ jacobian.reshape(nodes.size, -1)),
            (shortfall[cramped], crowding * self._shortfall_rows(nodes, jacobian, *cramped)),
        ):
            rows = rows.reshape(values.size, len(gradient))
            hessian += rows.T @ rows
            gradient += values.ravel() @ rows
        hessian[np.diag_indices_from(hessian)] += _DAMPING / self.tips + 1e-4 * hessian.diagonal()
        change = -linalg.cho_solve(linalg.cho_factor(hessian, check_finite=False), gradient, check_finite=False)
        # The step is linear, and trustworthy only while spokes turn and grow moderately.
        change *= 0.5 / max(0.5, np.abs(change.reshape(-1, PER_ATOM)[:, 3:] / mrep.radii.reshape(-1, 1)).max())
        for share in (1.0, 0.5, 0.25, 0.1, 0.03):
            moved = exp_map(mrep, share * change)
            if _energy(residuals(_nodes(moved))) < _energy(before):
                return moved
        return mrep

    def _spokes_and_tangents(self, nodes: Array) -> tuple[Array, Array]:
        return nodes[: self.tips] - nodes[self.hub_of], tangents(self.grid) @ nodes[: self.tips]

    def _slant_rows(self, nodes: Array) -> Array:
        """Derivatives by the nodes of the slant: the cosine between a spoke and a tangent, steepened by sinh."""
        spokes, along = self._spokes_and_tangents(nodes)
        cosines = dot(unit(spokes), unit(along))[..., None]
        by_spoke = (unit(along) - cosines * unit(spokes)) / length(spokes)[:, None]
        by_tangent = (unit(spokes) - cosines * unit(along)) / length(along)[..., None]
        rows, tip = np.zeros((2, self.tips, *nodes.shape), np.float32), np.arange(self.tips)
        rows[:, :, : self.tips] = tangents(self.grid)[..., None] * by_tangent[:, :, None]
        rows[:, tip, tip] += by_spoke
        rows[:, tip, self.hub_of] -= by_spoke
        rows *= self.slant_weight * np.cosh(2 * cosines[..., None])
        return rows.reshape(2 * self.tips, -1)

    @staticmethod
    def _volumes(cells: Array, fractions: Array) -> Array:
        return cell_volumes(cells[..., 1, :, :], cells[..., 0, :, :] - cells[..., 1, :, :], fractions)

    def _shortfall_rows(self, nodes: Array, jacobian: Array, depth: Array, cell: Array) -> Array:
        step = 1e-5
        nudged = nodes[self.corners[cell]] + step * np.eye(25, 24, -1).reshape(25, 1, 2, 4, 3)
        shortfall = _shortfall(self._volumes(nudged, FRACTIONS[depth]) / self.room[depth, cell])
        slopes = ((shortfall[1:] - shortfall[0]).T / step).astype(np.float32)
        return slopes[:, None] @ jacobian[self.corners[cell]].reshape(len(cell), 24, jacobian.shape[-1])


def _nodes(mrep: MRep) -> Array:
    return np.concatenate([mrep.tips(), mrep.hubs.reshape(-1, 3)])


def _shortfall(shares: Array) -> Array:
    """How far a cell's share of its usual room is below `_ROOM`; rounded, so that a step sees the limit coming."""
    return 0.06 * np.logaddexp(0, (_ROOM - shares) / 0.06)


def _energy(residuals: list[Array]) -> float:
    return sum(float(np.vdot(part, part)) for part in residuals)


@lru_cache(maxsize=16)
def _bending(grid: tuple[int, int]) -> Array:
    """Each tip's and hub's difference from the mean of its neighbours, scaled to give a mean square."""
    mesh = topology(grid)
    blocks = [np.eye(quads.max() + 1) - neighbour_mean(quads).toarray() for quads in (mesh.quads, mesh.sheet)]
    return linalg.block_diag(*blocks) / np.sqrt(len(mesh.owner))


def _power(symmetric: Array, exponent: float) -> Array:
    values, vectors = np.linalg.eigh(symmetric)
    return (vectors * values**exponent) @ vectors.T
