"""A segmented bone scan, and its files."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import SimpleITK as sitk
from PIL import Image

from priorseg.bonescan.regions import Region
from priorseg.bonescan.scan import BoneScan
from priorseg.bonescan.view import ViewResult
from priorseg.core.files import write_csv, write_image
from priorseg.core.overlay import outlined, save_picture, side_by_side
from priorseg.core.results import Status, write_result
from priorseg.core.types import FilePath

_WHITE = 6.0  # times the tissue level


@dataclass(frozen=True, eq=False)
class BoneResult:
    """`views` are by name, as the image showed them to be. `measures` are the figures behind `status`."""

    scan: BoneScan
    views: dict[str, ViewResult]
    regions: tuple[Region, ...]
    status: Status
    reasons: tuple[str, ...]
    measures: dict[str, float]
    regularization: str
    seconds: float

    def overlay(self) -> Image.Image:
        """The views side by side with their regions' outlines."""
        views = self.views.values()
        return side_by_side(
            [outlined(np.sqrt(v.uptake / _WHITE), sitk.GetArrayViewFromImage(v.regions)) for v in views]
        )

    def save(self, folder: FilePath) -> None:
        folder = Path(folder)
        for name, view in self.views.items():
            write_image(view.regions, folder / f"{name}_regions.nrrd")
            write_image(view.organs, folder / f"{name}_organs.nrrd")
        write_csv(
            ["label", "name", "group"], [(r.label, r.name, r.group) for r in self.regions], folder / "regions.csv"
        )
        save_picture(self.overlay(), folder / "overlay.png")
        settings = {"regularization": self.regularization, "pixel_size": self.scan.pixel_size}
        write_result(folder, self.status, self.reasons, self.seconds, settings, **self.measures)
