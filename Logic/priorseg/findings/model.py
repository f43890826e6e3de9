"""The hot-spot model: normal uptake, and the classifier that judges departures from it."""

from __future__ import annotations

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from scipy.special import logit

from priorseg.bonescan.model import SHIPPED_MODEL
from priorseg.core.errors import InputError
from priorseg.core.types import Array
from priorseg.findings.candidates import FEATURE_SET, Candidates
from priorseg.findings.classifier import CONTEXT_COLUMNS, Classifier, Trees, context_of, logistic
from priorseg.findings.levels import NormalLevels
from priorseg.findings.network import LAYERS, Network
from priorseg.findings.normal import AtlasScan, NormalUptake
from priorseg.io.modelfile import Model, StoredModel, in_order, named, prefixed, section, unpacked

SHIPPED_HOT_SPOT_MODEL = SHIPPED_MODEL.with_name("hotspots.priorseg")
_FORESTS = ("marked", "planted")
_TREES = ("features", "thresholds", "leaves")
_LEVELS = ("mean", "covariance")


@dataclass(frozen=True, eq=False)
class HotSpotModel(Model):
    """`context` weighs the columns of `context_of`. A spot whose probability reaches `threshold` is a lesion.

    `curve` holds rows of threshold, sensitivity and false spots per scan, cross-validated on the training scans.
    `calibration` is the slope and offset from the likeliest spot's log odds to the scan's. A model that saw too few
    scans has no `levels`, and the shipped one's serve.
    """

    kind = "hotspots"
    normal: NormalUptake
    classifier: Classifier
    context: Array
    threshold: float
    curve: Array
    calibration: tuple[float, float] = (1.0, 0.0)
    levels: NormalLevels | None = None

    def probabilities(self, candidates: Candidates, scan: AtlasScan, normal: NormalUptake) -> Array:
        """`normal` is this model's, in the shape of the skeleton model that the scan was fitted to."""
        own = self.classifier.log_odds(candidates, scan, normal)
        return logistic(context_of(candidates, own) @ self.context)

    def scan_probability(self, likeliest: float) -> float:
        slope, offset = self.calibration
        return float(logistic(slope * logit(likeliest) + offset))

    def to_stored(self) -> StoredModel:
        arrays = {"context": self.context, "curve": self.curve, **prefixed("normal", self.normal.to_arrays())}
        for name, trees in zip(_FORESTS, (self.classifier.marked, self.classifier.planted), strict=True):
            arrays |= prefixed(name, named(trees, _TREES))
        for name, layers in zip(
            LAYERS, zip(*(one.layers for one in self.classifier.networks), strict=True), strict=False
        ):
            arrays[f"networks/{name}"] = np.array(layers, np.float16)
        if self.levels:
            arrays |= prefixed("levels", named(self.levels, _LEVELS))
        metadata = {"threshold": self.threshold, "calibration": self.calibration, "features": FEATURE_SET}
        return StoredModel(self.kind, metadata, arrays)

    @classmethod
    def from_stored(cls, stored: StoredModel) -> HotSpotModel:
        arrays, levels = stored.arrays, section("levels", stored.arrays)
        if stored.metadata.get("features", 1) != FEATURE_SET:
            raise InputError("This hot-spot model judges spots by other features than this version's; train it again.")
        context = arrays["context"]
        slope, offset = stored.metadata.get("calibration", (1, 0))
        marked, planted = (Trees(*in_order(section(name, arrays), _TREES)) for name in _FORESTS)
        layers = in_order(networks, LAYERS) if (networks := section("networks", arrays)) else []
        return cls(
            NormalUptake.from_arrays(section("normal", arrays)),
            Classifier(
                marked, planted, tuple(map(Network, zip(*(one.astype(np.float32) for one in layers), strict=True)))
            ),
            np.insert(context, -1, np.zeros(CONTEXT_COLUMNS - len(context))),  # format 1 weighs fewer columns
            float(stored.metadata["threshold"]),
            arrays["curve"],
            (float(slope), float(offset)),
            NormalLevels(*in_order(levels, _LEVELS)) if levels else None,
        )


@lru_cache(maxsize=1)
def shipped_hot_spot_model() -> HotSpotModel:
    """The model that comes with PriorSeg; data/README.md gives its provenance and terms."""
    return HotSpotModel.from_stored(unpacked(SHIPPED_HOT_SPOT_MODEL))
