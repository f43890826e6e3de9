"""The trained model of one organ."""

from __future__ import annotations

from dataclasses import asdict, dataclass, field, fields, replace
from functools import cached_property
from typing import Any

import numpy as np
import SimpleITK as sitk
from numpy.typing import ArrayLike

from priorseg.appearance.clustering import RegionTypes
from priorseg.appearance.matches import Appearance, Match, MatchName
from priorseg.appearance.profiles import ProfileModel, profile_depths
from priorseg.appearance.sampling import Volume, sample_depths
from priorseg.core.metrics import dice
from priorseg.core.modelfile import StoredModel, prefixed, section, write_model
from priorseg.core.types import Array, FilePath
from priorseg.mrep.atoms import MRep
from priorseg.mrep.boundary import LEVEL, implied_boundary
from priorseg.mrep.fitting import fit_outline, remaining_offsets
from priorseg.mrep.prior import ShapePrior
from priorseg.mrep.topology import subdivision
from priorseg.organ.inputs import Example
from priorseg.organ.intensities import standardised, windowed, without_gas
from priorseg.organ.refinement import BoundaryPrior
from priorseg.organ.settings import OrganSettings
from priorseg.organ.template import Template

T: dict[str, Any] = {"blur": 0.1, "rblur": 0.1}


@dataclass(frozen=True, eq=False)
class Case:
    """What is kept of one training case. Positions are relative to the organ's centre."""

    mrep: MRep
    contour: Array  # (P, 3): the boundary, moved along its normals onto the mask
    samples: Array  # (P, 2·STEPS) intensities for the quantile functions
    profiles: Array  # (P, D) intensities for the refinement
    landmarks: Array  # (2, 3), NaN if there were none
    fit_dice: float


@dataclass(frozen=True, eq=False)
class OrganModel:
    """The shape prior, the three image matches and the template of one organ.

    It keeps each case's atoms and boundary intensities, and works out the statistics from them when first needed.
    Adding a case therefore costs one fit. A model of one patient is patient data.
    """

    name: str
    settings: OrganSettings
    template: Template
    cases: tuple[Case, ...]
    label: str | None = None  # how the organ was picked from its label files, for adding cases the same way
    _matches: dict[tuple[MatchName, bool], Match] = field(default_factory=dict, init=False, repr=False)

    @property
    def case_count(self) -> int:
        return len(self.cases)

    @property
    def fit_dice(self) -> list[float]:
        """For each case, the Dice between its mask and the m-rep fitted to it."""
        return [float(case.fit_dice) for case in self.cases]

    @property
    def mean(self) -> MRep:
        """The Fréchet mean, centred on the origin."""
        return self.prior.mean

    @property
    def has_landmarks(self) -> bool:
        return self.landmarks is not None

    @property
    def is_ct(self) -> bool:
        return self.settings.modality == "ct"

    @property
    def depth(self) -> float:
        assert self.settings.depth is not None
        return self.settings.depth

    @cached_property
    def landmarks(self) -> Array | None:
        """The mean base and apex, relative to the organ's centre."""
        known = [case.landmarks for case in self.cases if np.isfinite(case.landmarks).all()]
        return np.mean(known, 0) if known else None

    @cached_property
    def prior(self) -> ShapePrior:
        return ShapePrior.learn([case.mrep for case in self.cases])

    @cached_property
    def boundary_prior(self) -> BoundaryPrior:
        quads = subdivision(self.mean.grid, LEVEL)[1]
        return BoundaryPrior.learn(np.array([case.contour for case in self.cases], float), quads)

    @cached_property
    def profile_model(self) -> ProfileModel:
        profiles = np.array([case.profiles for case in self.cases], np.float32)
        return ProfileModel.learn(profiles, self.boundary_prior.mean.quads, self.depth)

    def match(self, name: MatchName, *, as_published: bool = False) -> Match:
        if (name, as_published) not in self._matches:
            self._matches[name, as_published] = (self._published if as_published else self._improved).match(name)
        return self._matches[name, as_published]

    def region_types(self) -> RegionTypes:
        """The clusters of the exterior patches, as in the paper's Figs. 2 and 3."""
        return self._published.region_types

    def exterior_quantiles(self) -> Array:
        """(cases, patches, bins): the quantile function of every exterior patch."""
        return self._published.exterior_quantiles()

    def with_case(self, image: sitk.Image, mask: sitk.Image, landmarks: ArrayLike | None = None) -> OrganModel:
        """A new model that has learned one more contoured image; `mask` is nonzero inside the organ."""
        return self.with_example(Example.of(image, mask, landmarks, "the new case"), self.mean)

    def with_example(self, example: Example, start: MRep) -> OrganModel:
        """Like `with_case`; the atoms are fitted from `start`, and so correspond to its atoms."""
        centre = example.outline.centre
        mrep = fit_outline(start, example.outline)
        boundary = implied_boundary(mrep)
        contour = boundary.offset(remaining_offsets(boundary, example.outline))
        image = self.standardised(example.image, centre)
        calm = self.calmed(image)
        case = Case(
            mrep.shifted(-centre),
            (contour.points - centre).astype(np.float32),
            _compact(self.for_regions(image).along(contour.points, boundary.normals(), sample_depths(self.depth))),
            _compact(self.for_profiles(calm).along(contour.points, contour.normals(), profile_depths(self.depth))),
            np.full((2, 3), np.nan) if example.landmarks is None else example.landmarks - centre,
            dice(boundary.mask(example.mask_grid), example.mask),
        )
        return replace(self, template=self.template.with_case(calm, case.contour, centre), cases=(*self.cases, case))

    def standardised(self, image: Volume, centre: Array) -> Volume:
        """`image`, whose organ is near `centre`, on this model's intensity scale."""
        return image if self.is_ct else standardised(image, centre, self.template.reach(0.5))

    def calmed(self, image: Volume) -> Volume:
        """A standardised image without the extremes that would mislead a comparison voxel by voxel."""
        return windowed(without_gas(image) if self.is_ct else image)

    def for_regions(self, image: Volume) -> Volume:
        return image.blurred(T["rblur"] * self.depth)

    def for_profiles(self, calm: Volume) -> Volume:
        return calm.blurred(T["blur"] * self.depth)

    def save(self, path: FilePath) -> None:
        arrays = prefixed(
            "template", {part.name: np.asarray(getattr(self.template, part.name)) for part in fields(Template)}
        )
        for name in vars(self.cases[0].mrep):
            arrays[f"atoms/{name}"] = np.array([getattr(case.mrep, name) for case in self.cases])
        for part in fields(Case)[1:]:
            arrays[f"cases/{part.name}"] = np.array([getattr(case, part.name) for case in self.cases])
        write_model(
            StoredModel("organ", {"name": self.name, "label": self.label, "settings": asdict(self.settings)}, arrays),
            path,
        )

    @classmethod
    def from_stored(cls, stored: StoredModel) -> OrganModel:
        template, atoms, cases = (section(name, stored.arrays) for name in ("template", "atoms", "cases"))
        kept = tuple(
            Case(
                MRep(*(atoms[part.name][index] for part in fields(MRep))),
                *(cases[name][index] for name in ("contour", "samples", "profiles", "landmarks", "fit_dice")),
            )
            for index in range(len(cases["fit_dice"]))
        )
        count = len(implied_boundary(kept[0].mrep).points)
        if {count} != {len(kept[0].contour), len(kept[0].samples), len(kept[0].profiles), len(template["points"])}:
            raise ValueError("the atoms do not belong to the boundary points")
        return cls(
            str(stored.metadata["name"]),
            OrganSettings(**stored.metadata["settings"]),
            Template(template["points"], float(template["radius"]), template["total"], template["coverage"]),
            kept,
            stored.metadata["label"],
        )

    @cached_property
    def _published(self) -> Appearance:
        assert self.settings.patch_radius is not None
        return Appearance(
            np.array([case.samples for case in self.cases], np.float32),
            implied_boundary(self.mean),
            len(subdivision(self.mean.grid, self.settings.density)[0]),
            self.settings.patch_radius,
            self.settings.clusters,
            mixtures=False,
            robust=False,
        )

    @cached_property
    def _improved(self) -> Appearance:
        return replace(self._published, mixtures=self.is_ct, robust=True)


def _compact(intensities: Array) -> Array:
    return np.clip(intensities, -3e4, 3e4).astype(np.float16)
