"""How the spoke tips of an atom grid join into a closed mesh, and the linear operators on that mesh."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from scipy import sparse

from priorseg.core.types import Array


@dataclass(frozen=True, eq=False)
class Topology:
    """Tips are numbered side 0, side 1 (both in the atoms' flat order), then the crests in the order of `rim`."""

    rim: Array  # flat indices of the end atoms, in order round the sheet
    owner: Array  # (V,) the atom of each tip
    sheet: Array  # (F, 4) quads of atoms
    quads: Array  # (V - 2, 4) quads of tips, anticlockwise from outside


@lru_cache(maxsize=16)
def topology(grid: tuple[int, int]) -> Topology:
    count = grid[0] * grid[1]
    atom = np.arange(count).reshape(grid)
    rim = np.concatenate([atom[:-1, 0], atom[-1, :-1], atom[:0:-1, -1], atom[0, :0:-1]])
    sheet = np.stack([atom[:-1, :-1], atom[1:, :-1], atom[1:, 1:], atom[:-1, 1:]], -1).reshape(-1, 4)
    crest = 2 * count + np.arange(len(rim))
    bands = [
        np.stack([upper, lower, np.roll(lower, -1), np.roll(upper, -1)], -1)
        for upper, lower in ((rim, crest), (crest, count + rim))
    ]
    quads = np.concatenate([sheet, count + sheet[:, ::-1], *bands])
    return Topology(rim, np.concatenate([atom.ravel(), atom.ravel(), rim]), sheet, quads)


@lru_cache(maxsize=32)
def subdivision(grid: tuple[int, int], level: int) -> tuple[Array, Array]:
    """The matrix (P, V) from tips to points of the Catmull-Clark surface through them, and those points' quads.

    Each level has four times the quads of the one before, and its points begin with that level's points.
    """
    coarse = quads = topology(grid).quads
    # Plain subdivision shrinks, so start from the control points whose limit positions are the tips.
    matrix = np.linalg.inv(_limit(coarse).toarray())
    for _ in range(level):
        step, quads = _subdivide(quads)
        matrix = step @ matrix
    return _limit(quads) @ matrix, quads


@lru_cache(maxsize=16)
def tangents(grid: tuple[int, int]) -> Array:
    """(2, V, V): matrices from the tips to two tangents of the surface at each tip."""
    matrix, quads = subdivision(grid, 2)
    count = matrix.shape[1]
    result = np.zeros((2, count, count))
    for tip in range(count):
        rows, places = np.nonzero(quads == tip)
        following = dict(zip(quads[rows, (places + 1) % 4], quads[rows, places - 1], strict=True))
        neighbour = next(iter(following))
        for angle in np.linspace(0, 2 * np.pi, len(following), endpoint=False):
            result[:, tip] += np.outer([np.cos(angle), np.sin(angle)], matrix[neighbour])
            neighbour = following[neighbour]
    return result


def neighbour_mean(quads: Array) -> sparse.csr_array:
    """The matrix that gives each vertex the mean of those it shares an edge with."""
    linked = _links(quads, 1)
    linked = (linked + linked.T).sign()
    return sparse.diags_array(1 / linked.sum(1)) @ linked


def incidence(cells: Array) -> sparse.csr_array:
    """(cells, vertices): one where a cell has the vertex."""
    return sparse.csr_array((np.ones(cells.size), cells.ravel(), np.arange(0, cells.size + 1, cells.shape[1])))


def _links(quads: Array, step: int) -> sparse.csr_array:
    """One from each vertex to the vertex `step` places further round each of its quads."""
    size = quads.max() + 1
    return sparse.csr_array((np.ones(quads.size), (quads.ravel(), np.roll(quads, -step, 1).ravel())), (size, size))


def _limit(quads: Array) -> sparse.csr_array:
    valence = np.bincount(quads.ravel()).astype(float)
    mask = sparse.diags_array(valence**2) + 4 * _links(quads, 1) + _links(quads, 2)
    return sparse.diags_array(1 / (valence * (valence + 5))) @ mask


def _subdivide(quads: Array) -> tuple[sparse.csr_array, Array]:
    valence = np.bincount(quads.ravel()).astype(float)
    count = len(valence)
    ends = np.sort(np.stack([quads, np.roll(quads, -1, 1)], -1).reshape(-1, 2))
    keys, edge_of = np.unique(ends @ [count, 1], return_inverse=True)
    edge_of = edge_of.reshape(quads.shape)
    face_points = incidence(quads) / 4
    edge_points = (incidence(np.stack(np.divmod(keys, count), -1)) + incidence(edge_of).T @ face_points) / 4
    around = _links(quads, 1) + incidence(quads).T @ face_points
    vertex_points = sparse.diags_array(1 - 2 / valence) + sparse.diags_array(valence**-2) @ around
    edge = count + edge_of
    face = np.broadcast_to(count + len(keys) + np.arange(len(quads))[:, None], quads.shape)
    finer = np.stack([quads, edge, face, np.roll(edge, 1, 1)], -1).reshape(-1, 4)
    return sparse.vstack([vertex_points, edge_points, face_points], format="csr"), finer
