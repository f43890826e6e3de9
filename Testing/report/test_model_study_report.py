import csv

import numpy as np
import pytest

from priorseg.morphon.study import Analysis, ModelStudy
from priorseg.report.model_study import STUDY_FILES, summary_lines, write_model_study


def test_the_tables_hold_the_studys_figures(tmp_path):
    pytest.importorskip("matplotlib")
    held_out = np.array([[9, 8, 7, np.nan, np.nan, np.nan], [9, 7, 6, 5, 4, 3.25]])
    weighted = Analysis(held_out, np.linspace(9, 0, 6), np.array([[1, 2], [2, 3], [3, 4], [3, 5]]), 2)
    study = ModelStudy((5, 8), weighted, Analysis(2 * held_out, np.linspace(9, 0, 6), weighted.modes_for_share + 1, 4))
    write_model_study(study, tmp_path)
    assert {file.name for file in tmp_path.iterdir()} == set(STUDY_FILES)
    errors = list(csv.reader((tmp_path / "errors.csv").read_text().splitlines()))
    assert ["unweighted", "held out", "8", "5", "6.5"] in errors and len(errors) == 1 + 2 * (3 + 6 + 6)
    assert "weighted,8,0.95,3" in (tmp_path / "modes.csv").read_text().splitlines()
    assert summary_lines(study)[-1] == "Held-out error with 5 modes: 3.25 mm weighted, 6.50 mm unweighted"
