"""Whether an m-rep's spokes cross, and whether they meet the boundary squarely."""

import numpy as np

from priorseg.core.types import Array
from priorseg.mrep.atoms import MRep, dot, unit
from priorseg.mrep.boundary import quad_areas
from priorseg.mrep.topology import tangents, topology

FRACTIONS = np.array([0.02, 0.25, 0.5, 0.75, 1.0])
"""Where along the spokes, from hub to tip, they are tested."""


def cell_volumes(hubs: Array, spokes: Array, fractions: Array) -> Array:
    """The Jacobian of (u, v, t) -> hub + t·spoke, for cells with corner `hubs` and `spokes` (..., 4, 3).

    `fractions` t broadcasts with the leading axes. The Jacobian is det(I - t·r·S_rad) times that of the sheet, so it
    stays positive until the sheet folds or an eigenvalue of r·S_rad reaches one, where neighbouring spokes cross.
    """
    return dot(quad_areas(hubs + fractions[..., None, None] * spokes), spokes.mean(-2))


def spoke_room(mrep: MRep) -> Array:
    """(fractions, cells): `cell_volumes` between each four neighbouring spokes, in mm³."""
    quads = topology(mrep.grid).quads
    return cell_volumes(mrep.tip_hubs()[quads], mrep.spoke_vectors()[quads], FRACTIONS[:, None])


def is_legal(mrep: MRep) -> bool:
    """True if the sheet is unfolded, no neighbouring spokes cross, and each leaves through the boundary's inside."""
    return bool(spoke_room(mrep).min() > 0 and spoke_angles(mrep).max() < 90)


def spoke_angles(mrep: MRep) -> Array:
    """(V,) degrees between each spoke and the implied boundary's normal at its tip; zero in an ideal m-rep."""
    normals = unit(np.cross(*(tangents(mrep.grid) @ mrep.tips())))
    return np.degrees(np.arccos(np.clip(dot(normals, unit(mrep.spoke_vectors())), -1, 1)))
