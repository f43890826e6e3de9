"""Training an organ's model from contoured images."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise

import numpy as np
import SimpleITK as sitk
from numpy.typing import ArrayLike

from priorseg.appearance.detector import Channels, Detector, training_samples
from priorseg.core.errors import InputError
from priorseg.core.progress import Progress, part, tracked
from priorseg.core.threads import in_parallel, one_blas_thread
from priorseg.core.types import Array
from priorseg.mrep.atoms import MRep
from priorseg.mrep.boundary import implied_boundary
from priorseg.mrep.ellipsoid import ellipsoid_mrep
from priorseg.mrep.fitting import FROM_ELLIPSOID, fit_outline
from priorseg.mrep.prior import legal_mean
from priorseg.organ.cases import FittedCase, Observation, anonymous, fit_case, fit_shape
from priorseg.organ.inputs import ContouredImage
from priorseg.organ.model import OrganModel, boundary_prior_of
from priorseg.organ.settings import OrganSettings
from priorseg.organ.template import Template
from priorseg.organ.tissue import TissueBand

_PILOT_CASES = 6
_CLEAR_LEAD = 6  # so many more strangers than others show a population, whatever the rest are
_SAME_PATIENT = {"ct": 0.84, "mr": 0.95}  # the least typical resemblance between scans of one patient


@one_blas_thread()
def train_organ(
    images: Sequence[sitk.Image],
    masks: Sequence[sitk.Image],
    landmarks: Sequence[ArrayLike | None] | None = None,
    ids: Sequence[str] | None = None,
    *,
    name: str = "organ",
    settings: OrganSettings | None = None,
    progress: Progress | None = None,
) -> OrganModel:
    """Learn an organ's shape prior and image matches from one or more contoured 3D images.

    Each mask is nonzero inside the organ, on any grid. `landmarks` are optional, for each case a (2, 3) array of the
    base and the apex in LPS mm; a model trained with them can be started from them. `ids` name the cases in errors.
    The method is that of Stough et al., doi:10.1007/978-3-540-73273-0_44.

    >>> model = priorseg.train_organ(images[:2], [labels[0] == 2, labels[1] == 2], name="prostate")
    >>> model.one_patient, min(model.fit_dice) > 0.95
    (True, True)
    """
    examples = read_examples(images, masks, landmarks, ids, part(progress, 0, 0.3))
    return learn(examples, name, settings, part(progress, 0.3, 1))


def read_examples(
    images: Sequence[sitk.Image],
    masks: Sequence[sitk.Image],
    landmarks: Sequence[ArrayLike | None] | None,
    ids: Sequence[str] | None,
    progress: Progress | None,
) -> list[ContouredImage]:
    if isinstance(images, sitk.Image) or isinstance(masks, sitk.Image):
        raise InputError("The images and masks must be lists, even of one; write [image] and [mask].")
    if not len(images):
        raise InputError("There are no images to learn from; give at least one, with its mask.")
    for what, given in (("masks", masks), ("sets of landmarks", landmarks), ("ids", ids)):
        if given is not None and len(given) != len(images):
            raise InputError(f"There are {len(images)} images but {len(given)} {what}; give one for each image.")
    return [
        ContouredImage.of(
            images[k], masks[k], None if landmarks is None else landmarks[k], f"case {ids[k] if ids else k + 1}"
        )
        for k in tracked(range(len(images)), progress, "Reading the cases")
    ]


@one_blas_thread()
def learn(
    examples: Sequence[ContouredImage], name: str, settings: OrganSettings | None, progress: Progress | None
) -> OrganModel:
    return _Draft.of(examples, settings, len(examples), progress).model(name)


def learn_without_each(examples: Sequence[ContouredImage], name: str, settings: OrganSettings) -> Iterator[OrganModel]:
    """For each case in turn a model of all the others, at about the cost of training three times.

    `settings.one_patient` must be decided. Each half of the cases is left out of a draft of the other half. Its cases
    are then read against that draft one by one, so that their parts can be added up without any one of them. The
    first case is left out alone, since one patient's later days are all registered to it.
    """
    count = len(examples) - 1
    for first, last in pairwise(sorted({0, 1, count // 2 + 1, len(examples)})):
        tested = examples[first:last]
        draft = _Draft.of([*examples[:first], *examples[last:]], settings, count, None)
        longer = list(in_parallel(partial(draft.with_example, count=count), tested)) if len(tested) > 1 else []
        for left_out in range(len(tested)):
            yield draft.joined(longer[:left_out] + longer[left_out + 1 :]).model(name)


@dataclass(frozen=True, eq=False)
class _Draft:
    """A model before its last step. It has the `band` of one patient, or each case's `samples` for a detector."""

    settings: OrganSettings
    start: MRep
    template: Template
    cases: tuple[FittedCase, ...]
    band: TissueBand | None
    samples: tuple[Array, ...]

    @classmethod
    def of(
        cls, examples: Sequence[ContouredImage], settings: OrganSettings | None, count: int, progress: Progress | None
    ) -> _Draft:
        """Fit an ellipsoid's atoms to a few typical cases, and then the mean of those to every case.

        `count` is the number of cases that the model will have.
        """
        radius = float(np.median([example.radius for example in examples]))
        covariance = np.mean([e.outline.covariance * (radius / e.radius) ** 2 for e in examples], 0)
        settings = (settings or OrganSettings()).resolved(covariance, radius, examples[0].image.kind)
        assert settings.grid is not None
        ellipsoid = ellipsoid_mrep(covariance, settings.grid)
        typical = sorted(examples, key=lambda example: float(np.linalg.norm(example.outline.covariance - covariance)))

        def centred_fit(example: ContouredImage) -> MRep:
            return fit_outline(ellipsoid, example.outline, FROM_ELLIPSOID).shifted(-example.outline.centre)

        pilots = tracked(typical[:_PILOT_CASES], part(progress, 0, 0.2), "Finding the mean shape")
        start = legal_mean(list(in_parallel(centred_fit, pilots)))
        template = Template.empty(implied_boundary(start).points, radius)
        cases, observations = [], []
        fitted = tracked(examples, part(progress, 0.2, 0.7), "Fitting the medial model")
        for shape in in_parallel(partial(fit_shape, start=start, count=count), fitted):
            template, case, seen = fit_case(shape, template, settings)
            cases.append(case)
            observations.append(seen)
        band = _tissue_band(observations, settings, part(progress, 0.7, 0.9))
        part(progress)(0.9, "Learning the appearance")
        samples = () if band else tuple(in_parallel(partial(_samples, settings=settings, count=count), observations))
        return cls(replace(settings, one_patient=band is not None), start, template, tuple(cases), band, samples)

    def with_example(self, example: ContouredImage, count: int) -> _Draft:
        template, case, seen = fit_case(fit_shape(example, self.start, count), self.template, self.settings)
        longer = replace(self, template=template, cases=(*self.cases, case))
        if self.band:
            return replace(longer, band=self.band.with_case(seen))
        return replace(longer, samples=(*self.samples, _samples(seen, self.settings, count)))

    def joined(self, longer: Sequence[_Draft]) -> _Draft:
        """With the last case of each of the `longer` drafts, which `with_example` has made from this one."""
        band = self.band
        if band:
            bands = [one.band for one in longer if one.band]
            band = _added_up(band, bands, ("total", "coverage", "fields", "contours"))
            band = replace(band, resemblances=np.append(band.resemblances, [one.resemblances[-1] for one in bands]))
        return replace(
            self,
            template=_added_up(self.template, [one.template for one in longer], ("total", "coverage")),
            cases=(*self.cases, *(one.cases[-1] for one in longer)),
            band=band,
            samples=(*self.samples, *(last for one in longer for last in one.samples[-1:])),
        )

    def model(self, name: str) -> OrganModel:
        if self.band:
            return OrganModel(name, self.settings, self.template, self.cases, self.band)
        mean = boundary_prior_of(self.cases).mean
        template, cases = anonymous(self.template, self.cases, mean.quads)
        return OrganModel(name, self.settings, template, cases, Detector.learn(self.samples, mean))


def _added_up[Sums: (Template, TissueBand)](base: Sums, longer: Sequence[Sums], names: Sequence[str]) -> Sums:
    """`base`, with what each of the `longer` has added to its sums of these `names`."""
    sums = {name: getattr(base, name) for name in names}
    return replace(base, **{name: own + sum(getattr(one, name) - own for one in longer) for name, own in sums.items()})


def _tissue_band(observations: Sequence[Observation], settings: OrganSettings, progress: Progress) -> TissueBand | None:
    """The band of one patient; None if the cases are of several, as the settings say or as most of them show."""
    if settings.one_patient is False:
        return None
    band = TissueBand.of(observations[0])
    for seen in tracked(observations[1:], progress, "Registering the cases"):
        band = band.with_case(seen)
        is_stranger = band.resemblances[1:] <= _SAME_PATIENT[settings.modality]
        enough = min((len(observations) - 1) / 2, int(np.count_nonzero(~is_stranger)) + _CLEAR_LEAD)
        if settings.one_patient is None and np.count_nonzero(is_stranger) >= enough:
            return None
    return band


def _samples(seen: Observation, settings: OrganSettings, count: int) -> Array:
    assert settings.depth is not None
    return training_samples(Channels.of(seen.image, settings.depth), seen.contour, count)
