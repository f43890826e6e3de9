"""Each structure's own status."""

import numpy as np
from scipy import ndimage

from priorseg.core.conversion import borrowed
from priorseg.core.image import Image
from priorseg.core.result import Checks, Verdict
from priorseg.core.structures import Structure, Structures
from priorseg.course.placing import POINTS, Placement
from priorseg.course.roles import target_of
from priorseg.morphon.evidence import trust
from priorseg.organ.paths import CLEAR_IN_CONE_BEAM

OUTSIDE = "It lies outside this scan."
_UNLIKE_BONES = 0.45  # the skeleton's agreement
_PARTLY, _MOSTLY = 0.03, 0.5  # of a structure, beyond the scan's field
_LEAST_TRUST = {"same": 0.7, "inverted": 0.7, "shaded": 0.55, "different": 0.4}
_LEAST_RESEMBLANCE = {"ct": 0.75, "cone beam": CLEAR_IN_CONE_BEAM, "other": 0.7}
_MOST_CORRECTION = 0.12  # organ radii between the registration's boundary and the m-rep's
_VOLUME_FACTOR = 3.0
_PAST_CUT = 15.0  # mm that a day must show beyond the planning scan: more than a set-up shifts it


def verdicts_of(placement: Placement, found: Structures) -> dict[str, Verdict]:
    """By name. A margin shares the doubts about its target."""
    plan, final = placement.plan, placement.registered.final
    region = final.deformation.grid
    trusted = Image(borrowed(trust(final.comparison, region))[None], region, final.comparison.weight)
    verdicts = {
        one.name: _verdict(placement, one, today, trusted) for one, today in zip(plan.structures, found, strict=True)
    }
    for one in plan.structures:
        target = target_of(one, plan.structures) if plan.roles[one.name] == "margin" else None
        if target and verdicts[target.name].status != "ok":
            doubt = Verdict.of({f"It follows {target.name}, which is in doubt.": True})
            verdicts[one.name] = Verdict.worst([("", verdicts[one.name]), ("", doubt)])
    return verdicts


def unseen_share(placement: Placement, planned: Structure) -> float:
    """How much of a structure of the plan lies beyond the day's field."""
    points = planned.points(placement.plan.structures.grid, POINTS)
    return 1 - float(placement.registered.shows(placement.motion.to_day(points)).mean()) if len(points) else 1.0


def _verdict(placement: Placement, planned: Structure, today: Structure, trusted: Image) -> Verdict:
    role = placement.plan.roles[planned.name]
    unseen = unseen_share(placement, planned)
    beyond = f"{unseen:.0%} of it lies beyond the scan's field, where it is only carried along."
    should_show = planned.type != "EXTERNAL" and role != "device"
    agreement = placement.registered.skeleton.agreement
    doubts: dict[str, object] = {
        beyond: unseen > _MOSTLY and should_show,
        "The bones agree poorly with the plan's; check that the scan is of this patient, lying as planned.": (
            agreement is not None and agreement < _UNLIKE_BONES
        ),
    }
    if planned.name in placement.fits:
        doubts |= _organ_doubts(placement, planned.name)
    elif role == "organ" and unseen < _MOSTLY:
        doubts["Nothing like this organ was found, so the registration alone carried it; check it."] = True
    elif role in ("tissue", "bone") and planned.type != "EXTERNAL":
        least = _LEAST_TRUST[placement.registered.aligned.contrast]
        doubts["The scans agree poorly along its outline; check it."] = (
            _trust_along(placement, planned, trusted) < least
        )
    failures = {
        "It has no voxels in the plan.": not planned.voxels,
        OUTSIDE: planned.voxels and unseen > 0.5 and not today.voxels,
        "It is too small for this scan's voxels.": planned.voxels and unseen <= 0.5 and not today.voxels,
    }
    remarks = {
        beyond: unseen > _PARTLY and should_show and not doubts[beyond],
        "The planning scan's edge cut it off, and it ends there on this longer scan too; extend it if that matters.": (
            should_show and _shows_past_cut(placement, planned)
        ),
    }
    return Verdict.of(doubts, failures=failures, remarks=remarks)


def _shows_past_cut(placement: Placement, planned: Structure) -> bool:
    """Whether the day's scan goes on where the structure meets an edge of the plan's."""
    grid = placement.plan.structures.grid
    for axis, side in enumerate(planned.box):
        for end, meets, outward in ((0, side.start == 0, -1), (-1, side.stop == grid.shape[axis], 1)):
            if meets and planned.voxels and len(face := np.argwhere(planned.inside.take([end], axis))):
                face = face + np.array([one.start for one in planned.box], float)
                face[:, axis] = range(grid.shape[axis])[end] + outward * _PAST_CUT / grid.spacing[axis]
                if placement.registered.shows(placement.motion.to_day(grid.to_world(face))).mean() > _MOSTLY:
                    return True
    return False


def _organ_doubts(placement: Placement, name: str) -> Checks:
    fit = placement.fits[name]
    surface = fit.refined.surface
    correction = np.abs(surface.heights_above(fit.start)).mean() / surface.radius()
    ratio = surface.volume() / placement.plan.organs[name].boundary.volume()
    return {
        "The tissue about it is unlike the plan's, or lost in streaks; check it.": (
            fit.refined.resemblance < _LEAST_RESEMBLANCE[fit.image.kind]
        ),
        "The registration and its medial model disagree on where it is; check it.": correction > _MOST_CORRECTION,
        f"Its volume is {ratio:.0%} of the plan's; check it.": not 1 / _VOLUME_FACTOR < ratio < _VOLUME_FACTOR,
    }


def _trust_along(placement: Placement, planned: Structure, trusted: Image) -> float:
    """The mean trust on a structure's boundary, where the day shows it; 1 if it shows none."""
    rim = planned.with_voxels(planned.box, planned.inside & ~ndimage.binary_erosion(planned.inside))
    points = rim.points(placement.plan.structures.grid, POINTS)
    assert trusted.mask is not None
    (values, within), (weights, _) = trusted.at(points), trusted.with_values(trusted.mask).at(points)
    return float((values[within].sum() + 1e-6) / (weights[within].sum() + 1e-6))
