"""The bone paper's study of its deformation model."""

from collections.abc import Sequence

from priorseg.bonescan.scan import BoneScan
from priorseg.bonescan.training import register_population
from priorseg.core.progress import Progress, part
from priorseg.core.threads import one_blas_thread
from priorseg.morphon.study import ModelStudy, study_model


@one_blas_thread()
def study_bone_model(scans: Sequence[BoneScan], *, progress: Progress | None = None) -> ModelStudy:
    """Register `scans` as training does, and cross-validate deformation models of their fields."""
    population = register_population(scans, part(progress, 0, 0.7))
    return study_model(list(population.deformations.values()), population.certainty, part(progress, 0.7, 1))
