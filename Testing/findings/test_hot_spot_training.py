import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import SimpleITK as sitk

import priorseg
from priorseg.bonescan.model import shipped_model
from priorseg.bonescan.scan import VIEWS
from priorseg.cli.main import main
from priorseg.findings.candidates import PLACE_FEATURES, Candidates, find_candidates
from priorseg.findings.classifier import context_of, trees_of
from priorseg.findings.model import HotSpotModel, shipped_hot_spot_model
from priorseg.findings.network import SIDE, inputs, patches
from priorseg.findings.normal import AtlasScan
from priorseg.findings.training import _one_per_box


def run(*words):
    return main([str(word) for word in words])


@pytest.fixture
def rule():
    features = np.random.default_rng(0).normal(5, 3, (3000, 4)).astype(np.float32)
    return features, (features[:, 0] > 6) & (features[:, 2] < 7)


def test_stored_trees_answer_as_scikit_learn_does(rule):
    boosted = pytest.importorskip("sklearn.ensemble").HistGradientBoostingClassifier(max_iter=15, max_depth=4)
    boosted.fit(*rule)
    assert trees_of(boosted).log_odds(rule[0]) == pytest.approx(boosted.decision_function(rule[0]), abs=1e-4)


def test_a_stored_network_answers_as_pytorch_does():
    torch = pytest.importorskip("torch")
    from priorseg.findings.network_training import _as_arrays, _forward, _module

    torch.manual_seed(0)
    module, values, places = _module(), torch.randn(8, SIDE, SIDE, 6), torch.randn(8, PLACE_FEATURES)
    _forward(module, 3 * values + 1, places)  # so that the normalisations have something to fold
    found = _as_arrays(module).log_odds(values.numpy(), places.numpy())
    assert found == pytest.approx(_forward(module, values, places)[:, 0].detach().numpy(), abs=1e-3)


def test_the_shipped_networks_alone_tell_lesions_from_the_rest(diseased, lesions):
    model, scan = shipped_hot_spot_model(), AtlasScan.of(diseased.views)
    found = find_candidates(scan, model.normal, shipped_model())
    seen = inputs(*patches(scan, model.normal, found.views, found.places))
    stored_again = HotSpotModel.from_stored(model.to_stored()).classifier.networks
    assert len(stored_again) == 5
    best = np.argmax(sum(network.log_odds(seen, found.features[:, -PLACE_FEATURES:]) for network in stored_again))
    row, _ = scan.pixels[VIEWS[found.views[best]]][(slice(None), *found.places[:, best])]
    assert min(abs(row - lesion.y) for lesion in lesions) < 5


@pytest.mark.parametrize("options", [[], ["--networks"]])
def test_a_model_trained_on_marked_scans_finds_lesions_in_another(
    make_patient, patient, lesions, tmp_path, capsys, options
):
    pytest.importorskip("sklearn")
    if options:
        pytest.importorskip("torch")
    cases, boxes = ["id,anterior,posterior,annotated_views", "unmarked,no.nrrd,no.nrrd,"], ["id,view,x,y,width,height"]

    def write(name, views):
        for view, values in zip(("ant", "post"), views, strict=True):
            sitk.WriteImage(sitk.GetImageFromArray(values), tmp_path / f"{name}_{view}.nrrd")

    for seed in range(10, 20):
        other = make_patient(seed)
        marked = [other.lesion(one.region, one.view, along=0.3 + (seed % 5) / 10) for one in lesions]
        write(seed, other.with_lesions(*marked))
        cases.append(f"{seed},{seed}_ant.nrrd,{seed}_post.nrrd,ant+post")
        for one in marked:
            behind = "post" if one.view == "anterior" else "ant"
            boxes += [
                f"{seed:.1f},{view},{x - 6},{one.y - 6},12,12" for view, x in ((one.view, one.x), (behind, 255 - one.x))
            ]
    cases.append("half marked,10_ant.nrrd,10_post.nrrd,ant")
    boxes += [box.replace("10.0", "half marked", 1) for box in boxes if box.startswith("10.0,ant")]
    (tmp_path / "cases.csv").write_text("\n".join(cases))
    (tmp_path / "boxes.csv").write_text("\n".join(boxes))
    model, tables = tmp_path / "own.priorseg", ("--cases", tmp_path / "cases.csv", "--boxes", tmp_path / "boxes.csv")
    assert run("bone", "train-hotspots", *tables, "--out", model, "--false-spots", 0.1, *options) == 0
    assert "Cross-validated on 10 scans" in capsys.readouterr().out
    write("new", patient.with_lesions(*lesions))
    scan = tmp_path / "new_ant.nrrd", tmp_path / "new_post.nrrd"
    assert run("bone", "segment", *scan, "--hotspot-model", model, "--weights", "spiers", "--out", tmp_path / "r") == 0
    findings = priorseg.load_findings(tmp_path / "r")
    assert all(findings.spot_at(one.view, one.x, one.y).accepted for one in lesions)
    assert findings.weights == "Spiers"


def test_a_box_teaches_the_probability_once():
    context = np.array([[1.0], [3.0], [2.0], [-4.0], [0.5]])
    in_boxes = np.array([[1, 1, 1, 0, 0], [0, 0, 0, 0, 1], [0, 0, 0, 0, 0]], bool)
    rows, is_lesion = _one_per_box(context, in_boxes)
    assert (rows[:, 0].tolist(), is_lesion.tolist()) == ([3, -4, 0.5], [True, False, True])


def test_a_lesion_elsewhere_counts_once_however_many_candidates_it_has():
    places = np.array([[100, 100, 102, 200, 300], [50, 50, 50, 50, 50]])
    found = Candidates(np.array([0, 1, 0, 0, 0]), places, np.zeros((5, 85)))
    others = np.exp(context_of(found, np.array([7.0, 6, 5, 0, -7]))[:, -2])
    assert others == pytest.approx([0.5, 0.5, 0.5, 1, 1.5], abs=0.06)


def test_a_box_of_an_unknown_case_is_refused(tmp_path, capsys):
    (tmp_path / "cases.csv").write_text("id,anterior,posterior\n12,a.png,p.png")
    (tmp_path / "boxes.csv").write_text("id,view,x,y,width,height\n012,ant,1,1,5,5")
    tables = "--cases", tmp_path / "cases.csv", "--boxes", tmp_path / "boxes.csv"
    assert run("bone", "train-hotspots", *tables, "--out", tmp_path / "own.priorseg") == 2
    assert "no id '012'" in capsys.readouterr().err


def test_a_model_of_other_features_is_refused():
    stored = shipped_hot_spot_model().to_stored()
    stored.metadata["features"] += 1
    with pytest.raises(priorseg.InputError, match="train it again"):
        HotSpotModel.from_stored(stored)


def test_too_few_scans_are_refused(diseased):
    with pytest.raises(priorseg.InputError, match="needs 10 marked scans"):
        priorseg.train_hot_spots([diseased.scan], [[]])


def test_real_lesions_are_found(shared, tmp_path):
    table = shared / "data" / "bone" / "lesions-test" / "cases.csv"
    assert run("bone", "segment", "--cases", table, "--out", tmp_path) == 0
    scorer = [sys.executable, Path(__file__).parents[1] / "Benchmarks" / "score.py", "hotspots", table, tmp_path]
    scores = json.loads(subprocess.run(scorer, capture_output=True, check=True).stdout)
    assert scores["sensitivity"] >= 0.75
    assert scores["false_per_scan"] <= 2
