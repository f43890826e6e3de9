"""The curve by which a picture's grey levels were made from counts, read from its noise.

The variance of counts equals their mean, whatever the disease. Under a power law or a raised black level it does not,
until that is undone.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from priorseg.bonescan.noise import Noise, NoiseSamples, unenlarged
from priorseg.bonescan.survey import Survey, survey
from priorseg.core.sampling import smooth
from priorseg.core.types import Array

_BODY = 0.8  # tissue levels
_MOST_CUT, _MOST_BLACK = 0.02, 0.25  # of a bin's pixels
_WHITE = 0.985
_LEGS = 0.56  # of the scanned length
_NEARLY, _ROUGHLY = (0.04, 0.09), 0.2  # in the logarithm of gamma
_ONE_COUNT = 0.8  # as low as it is measured
_MOST_BEND = -0.08
_SLIGHT_GAMMA = 0.8
_SLIGHT_ERROR, _GAMMA_ERROR, _BLACK_ERROR = 0.03, 0.08, 0.22  # in the logarithm of gamma
_HIGHEST_BLACK = 2.0  # tissue levels of what is left


@dataclass(frozen=True)
class DisplayCurve:
    """Grey levels are counts to the power `gamma`, or counts less a `black` level, in the picture's tissue levels.

    Smoothing, enlarging and strong compression leave noise that says nothing of it: the curve is not
    `recovered`. It is `plausible` unless the noise speaks against the curve that is taken.
    """

    gamma: float = 1.0
    recovered: bool = True
    plausible: bool = True
    black: float = 0.0

    @property
    def rivals(self) -> list[float]:
        """Further gammas that the noise would allow as well. They lie farther off the more was undone."""
        undone = abs(float(np.log(self.gamma))) + self.black
        more = less = min(undone, _GAMMA_ERROR)
        if self.black or _SLIGHT_GAMMA < self.gamma < 1:  # a black level passes for a gamma that changes half as much
            less = min(2 * undone, _BLACK_ERROR)
        return [float(np.exp(error)) for error in (-less, more) if abs(error) > _SLIGHT_ERROR]

    def undone(self, view: Survey, name: str) -> Survey:
        if self.black:
            shown = view.uptake > 0
            # The more pixels around a black one show, the nearer it came to showing itself.
            hidden = 0.75 * smooth(shown, [2, 2]).clip(0) ** 0.25
            return survey(np.where(shown, view.uptake + np.float32(self.black), self.black * hidden), name)
        return view if self.gamma == 1 else survey(view.uptake ** np.float32(1 / self.gamma), name)


def display_curve(views: Sequence[Survey], counts: bool) -> DisplayCurve:
    """The curve that the `views` share. What seem to be `counts` are left alone unless their noise clearly objects."""
    uptakes = [unenlarged(view.uptake) for view in views]
    if not np.mean([_whiteness(uptake) for uptake in uptakes]) > _WHITE:
        return DisplayCurve(recovered=counts)
    samples = [NoiseSamples.of(uptake) for uptake in uptakes]
    gamma, noise = _gamma(samples)
    if np.isnan(gamma):
        return DisplayCurve(recovered=counts)
    # Most pictures are linear, and the estimate's own noise would unsteady their index.
    believed = float(np.interp(abs(np.log(gamma)), _NEARLY, (0, 1)))
    if counts and abs(np.log(gamma)) < _ROUGHLY:
        return DisplayCurve()
    if np.log(gamma) > _ROUGHLY and not _legs_agree(views, gamma):
        return DisplayCurve(1.0, True, counts)
    curve = DisplayCurve(round(gamma**believed, 3))
    # A raised black level passes for a gamma under 1, but for this: no pixel can hold less than one count.
    if believed and gamma < 1 and noise.faintest < _ONE_COUNT:
        black, noise = _black(samples)
        if black >= _HIGHEST_BLACK:
            return DisplayCurve(1.0, False, False)
        curve = DisplayCurve(black=round(believed * black, 3))
    return replace(curve, plausible=counts or noise.bend() > _MOST_BEND)


def _gamma(samples: Sequence[NoiseSamples]) -> tuple[float, Noise]:
    """The power that, undone, makes variance over mean the same at every level. NaN if there are too few counts."""
    shown = [own.where(own.black < _MOST_CUT) for own in samples]
    gamma = 1.0
    for _ in range(3):
        noise = Noise.of([own.powered(1 / gamma) for own in shown])
        slope = noise.slope()
        gamma = float(np.clip(gamma / np.maximum(1 - slope, 0.3), 0.2, 4))
        if not abs(slope) > _NEARLY[0]:
            break
    return gamma, noise


def _legs_agree(views: Sequence[Survey], gamma: float) -> bool:
    """One curve holds for the whole body. Bones that were made brighter afterwards feign one in the trunk alone."""
    legs = [view.uptake[round(view.recorded[0] @ [1 - _LEGS, _LEGS]) :] for view in views]
    of_legs, _ = _gamma([NoiseSamples.of(unenlarged(uptake)) for uptake in legs])
    return bool(np.log(gamma / of_legs) < max(_ROUGHLY, np.log(gamma) / 2))


def _black(samples: Sequence[NoiseSamples]) -> tuple[float, Noise]:
    """The level that, added, does the same. Faint bins say most of it, so they are kept despite their black pixels."""
    shown = [own.where(own.black < _MOST_BLACK) for own in samples]
    blacks = np.linspace(0, _HIGHEST_BLACK, 9).tolist()
    slopes = [Noise.of([own.raised(black) for own in shown]).slope() for black in blacks]
    black = float(np.interp(0, np.maximum.accumulate(slopes), blacks))
    return black, Noise.of([own.raised(black) for own in shown])


def _whiteness(uptake: Array) -> float:
    """1 where each pixel has noise of its own, and less where neighbours share theirs."""
    uptake = uptake[len(uptake) // 6 : len(uptake) // 2]  # the trunk is enough
    first = np.diff(np.diff(uptake, axis=0), axis=1)
    second = np.diff(np.diff(first, axis=0), axis=1)
    body = uptake[1:-1, 1:-1] > _BODY
    return float(np.abs(second[body]).sum() / (3 * np.abs(first[1:, 1:][body]).sum() + 1e-9))
