import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from priorseg.batch.ownership import publishing
from priorseg.core.errors import InputError
from priorseg.io import files, modelfile
from priorseg.io.files import damage_reported
from priorseg.io.modelfile import StoredModel, packed, unpacked
from priorseg.io.writing import atomic, optional, write_csv
from priorseg.loading import load_model

MODEL = StoredModel("organ", {"cases": 3}, {"shape/mean": np.arange(600.0).reshape(2, -1)})


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path):
    (tmp_path / "a.txt").write_text("old")
    with pytest.raises(KeyboardInterrupt), atomic(tmp_path / "a.txt") as temporary:
        temporary.write_text("half")
        raise KeyboardInterrupt
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_what_a_kill_leaves_goes_with_the_next_write(tmp_path):
    script = "import os, sys; from priorseg.io.writing import atomic\n"
    script += "with atomic(sys.argv[1]) as part: part.write_text('half'); os._exit(9)"
    killed = subprocess.run([sys.executable, "-c", script, tmp_path / "m"], cwd=Path(modelfile.__file__).parents[2])
    assert killed.returncode == 9 and any(tmp_path.iterdir())
    write_csv(["id"], [], tmp_path / "m")
    assert [path.name for path in tmp_path.iterdir()] == ["m"]


@pytest.mark.skipif(sys.platform != "win32", reason="other systems replace an open file")
def test_a_table_that_is_open_elsewhere_is_named(tmp_path):
    with (tmp_path / "t.csv").open("w"), pytest.raises(InputError, match=r"t\.csv is open in another program"):
        write_csv(["id"], [], tmp_path / "t.csv")


def test_a_file_that_needs_a_missing_package_names_it():
    remarks = []
    with optional("The plots", remarks):
        import absent_plotter.figure  # noqa: F401
    assert remarks == ["The plots could not be written: the package absent_plotter is not installed."]


def test_text_never_becomes_a_formula(tmp_path):
    write_csv(["id", "value"], [["=1+1", -0.5], ["b", None]], tmp_path / "t.csv")
    assert (tmp_path / "t.csv").read_text().split() == ["id,value", "'=1+1,-0.5", "b,"]


def test_a_model_of_another_kind_or_a_newer_format_is_named(tmp_path, monkeypatch):
    (tmp_path / "m").write_bytes(packed(MODEL))
    with pytest.raises(InputError, match="kind 'organ'"):
        load_model(tmp_path / "m", "atlas")
    monkeypatch.setattr(modelfile, "FORMAT_VERSION", 0)
    with pytest.raises(InputError, match="update PriorSeg"):
        load_model(tmp_path / "m")


def test_a_damaged_model_file_is_read_rightly_or_refused(tmp_path):
    (tmp_path / "m").write_bytes(packed(MODEL))
    whole, rng, refused = (tmp_path / "m").read_bytes(), np.random.default_rng(0), 0
    for trial in range(300):
        damaged = np.frombuffer(whole, np.uint8).copy()
        damaged[rng.integers(len(whole))] = rng.integers(256)
        (tmp_path / "m").write_bytes(damaged[: rng.integers(len(whole))] if trial % 5 == 0 else damaged)
        try:
            with damage_reported("damaged"):
                stored = unpacked(tmp_path / "m")
            assert np.array_equal(stored.arrays["shape/mean"], MODEL.arrays["shape/mean"])
            assert stored.metadata == MODEL.metadata
        except InputError:
            refused += 1
    assert 200 < refused < 300


def test_a_path_beyond_windows_limit_is_named_as_that_before_any_work(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "longest_path", lambda: len(str(tmp_path)) + 100)
    with pytest.raises(InputError, match="too long a path for Windows, by 1 char"), publishing(tmp_path / ("a" * 40)):
        pytest.fail("the work began")
    with pytest.raises(InputError, match="too long a path for Windows"):
        files.existing(tmp_path / ("a" * 100))
    assert not any(tmp_path.iterdir())
    with publishing(tmp_path / ("a" * 39)) as staging:
        write_csv(["x"], [], staging / "posterior_difference.nrrd")
