"""Copies of the files that a release wrote; format-1/README.md lists them."""

import base64
import json
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest
import SimpleITK as sitk

from priorseg.cli.main import main

HERE = Path(__file__).parent


@pytest.fixture(scope="session")
def pinned(tmp_path_factory):
    """A folder with `inputs`, `models`, `results` and `expected`, which all tests share and none may change."""
    folder = shutil.copytree(HERE / "format-1", tmp_path_factory.mktemp("pinned") / "format-1")
    shutil.unpack_archive(folder / "results.zip", folder)
    with zipfile.ZipFile(folder / "results" / "scene.mrb") as scene:
        model = base64.b64decode(scene.read("scene/Data/bladder model.txt"))
    (folder / "models" / "undecided.priorseg").write_bytes(model)
    return folder


@pytest.fixture
def released(pinned, tmp_path, monkeypatch):
    """The test's own copy of `pinned`, as in `released / "results" / "atlas"`. It is the working directory too."""
    folder = shutil.copytree(pinned, tmp_path / "format-1")
    monkeypatch.chdir(folder)
    return folder


@pytest.fixture(scope="session")
def expected(pinned):
    return json.loads((pinned / "expected" / "values.json").read_text())


@pytest.fixture(scope="session")
def dice():
    """dice(found, wanted): the mean Dice over the labels of two label images, their arrays or their files."""

    def values(labels):
        if isinstance(labels, np.ndarray):
            return labels
        return sitk.GetArrayFromImage(labels if isinstance(labels, sitk.Image) else sitk.ReadImage(labels))

    def mean_dice(found, wanted):
        found, wanted = values(found), values(wanted)
        pairs = [(found == label, wanted == label) for label in np.union1d(found, wanted) if label]
        # One voxel is forgiven: a slice's prostate has only seven.
        return np.mean([min((2 * (a & b).sum() + 1) / (a.sum() + b.sum()), 1) for a, b in pairs])

    return mean_dice


@pytest.fixture
def run(released):
    """run(words): the exit status of the command line, in the test's own copy of the files."""
    return lambda words: main(words.split())


@pytest.fixture
def application(released):
    """The `organs` and `morphon` Logic objects, and a `scene` in which the pinned one is open."""
    pytest.importorskip("slicer")
    from windowless import windowless_slicer

    with windowless_slicer() as opened:
        assert opened.scene.ReadFromMRB(str(released / "results" / "scene.mrb"))
        yield opened
