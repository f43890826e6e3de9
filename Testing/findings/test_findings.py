import csv
import json
import math
from dataclasses import replace

import numpy as np
import pytest
import SimpleITK as sitk
from scipy import ndimage

import priorseg
from priorseg.bonescan.model import MeanScan, shipped_model
from priorseg.bonescan.regions import REGIONS
from priorseg.core.result import Verdict
from priorseg.findings import storage
from priorseg.findings.index import WEIGHT_TABLES
from priorseg.findings.model import SHIPPED_HOT_SPOT_MODEL, shipped_hot_spot_model
from priorseg.findings.normal import in_shape_of
from priorseg.findings.spots import HotSpot
from priorseg.findings.tables import region_table, spot_table

LABEL = {region.name: region.label for region in REGIONS}


def spot_of(findings, lesion):
    return findings.spot_at(lesion.view, lesion.x, lesion.y)


def regions_by_name(findings):
    return {record["name"]: record for record in region_table(findings).records()}


def expected_index(patient, lesions):
    weights = {"thoracic spine": 6.5, "left ilium": 10.5, "right ribs": 8.5}
    bones = {"left ilium": ("ilium", "ischium and pubis"), "right ribs": ("ribs",)}
    areas = {name: patient.mask(*bones.get(name, [name])).sum((1, 2)).max() for name in weights}
    return sum(weights[one.region] * one.disc.sum() / areas[one.region] for one in lesions)


def test_the_shipped_model_is_small_and_loads_like_any_other():
    assert SHIPPED_HOT_SPOT_MODEL.stat().st_size < 1.5e6
    assert priorseg.load_model(SHIPPED_HOT_SPOT_MODEL, "hotspots").threshold == shipped_hot_spot_model().threshold


def test_a_normal_scan_has_index_zero(patient):
    result = patient.segment(patient.views)
    assert result.verdict == Verdict()
    assert result.findings.index.total == 0
    assert result.findings.summary() == (
        "Bone Scan Index 0.00% (ICRP 145 weights), 0 suspected lesions, not reviewed by a person."
    )


def test_lesions_are_outlined_in_their_regions_and_count_once(patient, lesions, diseased):
    findings = diseased.findings
    for lesion in lesions:
        spot = spot_of(findings, lesion)
        assert spot.accepted
        assert findings.region_of(spot) == lesion.region
        assert lesion.disc[spot.where].mean() > 0.9
        assert len(spot.pixels) == pytest.approx(lesion.disc.sum(), rel=0.15)
        assert spot.contrast == pytest.approx(2.5, abs=0.5)
    assert (findings.lesion_count, len(findings.lesions)) == (3, 6)
    assert findings.index.total == pytest.approx(expected_index(patient, lesions), rel=0.15)
    assert sum(findings.index.by_region.values()) == pytest.approx(findings.index.total)
    shares = [record["bone_scan_index"] for record in spot_table(findings).records()]
    assert sum(filter(None, shares)) == pytest.approx(findings.index.total)


def test_a_full_bladder_and_an_injection_site_are_not_lesions(patient):
    bladder = sitk.GetArrayFromImage(patient.segment(patient.views).views["anterior"].organs) == 1
    urine = 300 * ndimage.gaussian_filter(ndimage.binary_erosion(bladder, iterations=3).astype(np.float32), 2)
    injection = patient.lesion("left hand", "anterior", radius=3, along=0.2).counts * 30
    findings = patient.segment(patient.views + np.stack([urine, 0.5 * urine[:, ::-1]]) + injection).findings
    assert findings.index.total == 0


def test_widespread_disease_is_found(patient):
    sites = [(f"{side} {bone}", "anterior") for side in ("left", "right") for bone in ("ribs", "ilium", "humerus")]
    sites += [("thoracic spine", "posterior"), ("lumbar spine", "posterior"), ("left femoral shaft", "anterior")]
    many = [patient.lesion(*site, radius=5, along=along) for site in sites for along in (0.2, 0.55, 0.85)]
    findings = patient.segment(patient.with_lesions(*many)).findings
    assert sum(bool(spot and spot.accepted) for spot in (spot_of(findings, one) for one in many)) >= 0.8 * len(many)


@pytest.mark.parametrize(
    "change",
    [
        lambda views: 37 * views,
        lambda views: views.max() - views,
        lambda views: views[::-1],
        lambda views: views[:, ::-1, ::-1],
        lambda views: views[:, :520],
        lambda views: views.reshape(2, 512, 2, 128, 2).sum((2, 4)),
        lambda views: ndimage.zoom(views, (1, 1.5, 1.5), order=1),
    ],
    ids=["gain", "dark on light", "swapped", "feet first", "without legs", "half size", "enlarged"],
)
def test_the_index_does_not_depend_on_how_the_scan_was_saved(patient, lesions, diseased, change):
    findings = patient.segment(change(patient.with_lesions(*lesions)), pixel_size=None).findings
    assert findings.lesion_count == 3
    assert findings.index.total == pytest.approx(diseased.findings.index.total, rel=0.15)


def test_one_view_is_enough(patient, lesions):
    findings = patient.segment([None, patient.with_lesions(*lesions)[1]]).findings
    assert spot_of(findings, lesions[0]).accepted
    spine = regions_by_name(findings)["thoracic spine"]
    assert spine["posterior_mean"] > 0
    assert spine["anterior_area"] is spine["geometric_mean"] is None


def test_a_bone_cut_by_the_edge_of_the_scan_keeps_its_weight_per_area(patient):
    lesion = patient.lesion("left femoral shaft", "anterior", radius=4, along=0.15)
    views, totals = patient.with_lesions(lesion), []
    for rows in (None, lesion.y + 25):
        findings = patient.segment(views[:, :rows]).findings.with_spot_at(lesion.view, lesion.x, lesion.y)
        totals.append(findings.index.by_lesion[spot_of(findings, lesion).lesion])
    assert totals[1] == pytest.approx(totals[0], rel=0.2)


def test_normal_uptake_follows_another_skeleton_model(patient, lesions):
    shipped, normal = shipped_model(), shipped_hot_spot_model().normal
    labels, organs = (np.roll(values, 12, -2) for values in (shipped.labels, shipped.organs))
    lower = replace(shipped, mean=MeanScan(np.roll(shipped.mean.bands, 3, 1)), labels=labels, organs=organs)
    wanted = ndimage.shift(in_shape_of(shipped.mean, normal).mean, (0, 3 * 560 / 372, 0), order=1)
    assert np.abs(in_shape_of(lower.mean, normal).mean - wanted).mean() < 0.4 * np.abs(normal.mean - wanted).mean()
    assert patient.segment(patient.with_lesions(*lesions), lower).findings.lesion_count == 3


@pytest.mark.parametrize("weights", WEIGHT_TABLES)
def test_a_wholly_involved_skeleton_has_index_100(diseased, weights):
    findings = diseased.findings.with_weights(weights.lower().replace(" ", "-"))
    spots = tuple(
        HotSpot(k, k, view, 0, 0, np.argwhere(labels), 2.0, 1.0, None, True)
        for k, (view, labels) in enumerate(((name, view.region_labels) for name, view in findings.views.items()), 1)
    )
    index = replace(findings, spots=spots).index
    assert index.total == pytest.approx(100, abs=1.5)
    assert index.by_region[LABEL["skull"]] == pytest.approx({"ICRP 145": 11.1, "Spiers": 18.4}[index.weights], 0.01)


def test_uptake_of_known_regions(patient, diseased):
    labels = {name: view.region_labels for name, view in diseased.views.items()}
    left = [np.isin(own, [region.label for region in REGIONS if region.side == "left"]) for own in labels.values()]
    flat = [sitk.GetImageFromArray(np.where(side, 3.0, 2.0) * gain) for side, gain in zip(left, (1, 4), strict=True)]
    findings = replace(diseased.findings, scan=replace(diseased.scan, anterior=flat[0], posterior=flat[1]))
    findings = replace(findings, views=bright_where(diseased, left))
    ribs, pixels = regions_by_name(findings)["left ribs"], (labels["anterior"] == LABEL["left ribs"]).sum()
    assert ribs["anterior_area"] == pytest.approx(pixels * 2.3**2)
    assert (ribs["anterior_counts"], ribs["anterior_mean"], ribs["posterior_mean"]) == (3 * pixels, 3, 12)
    assert (ribs["anterior_left_to_right"], ribs["geometric_mean"]) == (1.5, 6)
    assert (ribs["area_unit"], ribs["value_unit"]) == ("mm2", "counts")
    assert regions_by_name(findings)["skull"]["anterior_left_to_right"] is None


def bright_where(result, masks):
    return {
        name: replace(view, surveyed=(mask, view.surveyed[1]))
        for (name, view), mask in zip(result.views.items(), masks, strict=True)
    }


def test_a_dark_on_light_picture_has_the_same_uptake_in_grey_levels_and_pixels(patient):
    plain, inverted = (
        regions_by_name(patient.segment(views, pixel_size=None, counts=False).findings)["sacrum"]
        for views in (patient.views, 255 - patient.views)
    )
    assert inverted["posterior_mean"] == pytest.approx(plain["posterior_mean"], rel=0.02)
    assert (inverted["area_unit"], inverted["value_unit"]) == ("pixels", "grey levels")


def test_decisions_change_the_index_and_its_review_note(lesions, diseased):
    findings, spot = diseased.findings, spot_of(diseased.findings, lesions[0])
    rejected = findings.with_decision(spot.number, False)
    assert rejected.index.total == pytest.approx(findings.index.total - findings.index.by_lesion[spot.lesion])
    assert (len(rejected.lesions), rejected.review_note) == (4, "partly reviewed by a person")
    assert len(spot_table(rejected, rejected=True).rows) == len(findings.spots)
    assert rejected.confirmed().reviewed
    assert rejected.with_spot_at(spot.view, spot.x, spot.y).index.total == pytest.approx(findings.index.total)
    assert not findings.reviewed


def test_added_spots_grow_and_pair_like_found_ones(lesions, diseased):
    found, by_hand = diseased.findings, replace(diseased.findings, spots=())
    for spot in found.lesions:
        by_hand = by_hand.with_spot_at(spot.view, spot.x + 0.7, spot.y - 1)
    assert (by_hand.lesion_count, by_hand.reviewed) == (3, True)
    assert by_hand.index.total == pytest.approx(found.index.total, rel=0.05)


def test_a_spot_can_be_added_anywhere_and_stays_small_where_nothing_shows(patient):
    findings, rng = patient.segment(patient.views).findings, np.random.default_rng(0)
    for y, x in [(0, 0), (1023, 255), *rng.permutation(np.argwhere(patient.labels[0]))[:40]]:
        added = findings.with_spot_at("anterior", x, y)
        assert added.spot_at("anterior", x, y).accepted
        assert added.index.total < 0.5


def test_outlines_and_regions_can_be_corrected(lesions, diseased):
    findings, spot = diseased.findings, spot_of(diseased.findings, lesions[0])
    half = np.zeros((1024, 256), bool)
    half[tuple(spot.pixels[::2].T)] = True
    share = findings.index.by_lesion[spot.lesion]
    assert findings.with_outline(spot.number, half).index.by_lesion[spot.lesion] == pytest.approx(share / 2, rel=0.05)
    assert len(findings.with_outline(spot.number, half & False).spots) == len(findings.spots) - 1
    labels = findings.views["posterior"].region_labels.copy()
    labels[spot.where] = LABEL["lumbar spine"]
    moved = findings.with_labels("posterior", labels)
    assert moved.region_of(spot) == "lumbar spine"
    assert moved.index.by_region[LABEL["thoracic spine"]] == 0 < moved.index.by_region[LABEL["lumbar spine"]]
    areas = (regions_by_name(one)["lumbar spine"]["posterior_area"] for one in (moved, findings))
    assert next(areas) - next(areas) == pytest.approx(len(spot.pixels) * 2.3**2)


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        (lambda findings: findings.with_decision(999, True), "no lesion 999"),
        (lambda findings: findings.with_spot_at("anterior", -3, 5), "outside the anterior view"),
        (lambda findings: findings.with_spot_at("lateral", 3, 5), "no 'lateral' view"),
        (lambda findings: findings.with_weights("EXINI"), "no weight table"),
        (lambda findings: findings.with_labels("anterior", np.full((1024, 256), 300)), "only the labels"),
        (lambda findings: findings.with_outline(1, np.ones((3, 3))), "mask of the whole"),
        (lambda findings: storage.from_json("{", findings.scan.views, {}), "damaged"),
        (lambda findings: storage.from_json(storage.to_json(findings), {}, {}), "other images"),
    ],
)
def test_bad_edits_are_refused(diseased, edit, cause):
    with pytest.raises(priorseg.InputError, match=cause):
        edit(diseased.findings)


def test_reviewed_findings_survive_saving(diseased, tmp_path):
    reviewed = diseased.findings.with_decision(1, False).with_spot_at("anterior", 128, 60).with_weights("Spiers")
    diseased.scan.anterior.SetMetaData("0010|0010", "Secret^Name")
    diseased.save(tmp_path, reviewed.confirmed())
    loaded = priorseg.load_findings(tmp_path)
    assert loaded.summary() == reviewed.confirmed().summary()
    for row, before in zip(region_table(loaded).rows, region_table(reviewed.confirmed()).rows, strict=True):
        assert row[3:-4] == pytest.approx(before[3:-4], abs=1e-3)
    rows = list(csv.reader((tmp_path / "hotspots.csv").read_text().splitlines()))
    assert rows[0][:4] == ["view", "x", "y", "lesion"]
    assert sorted(row[:3] for row in rows[1:]) == sorted([s.view, str(s.x), str(s.y)] for s in reviewed.lesions)
    summary = json.loads((tmp_path / "result.json").read_text())
    assert summary["bone_scan_index"] == pytest.approx(reviewed.index.total, abs=1e-4)
    assert (summary["bone_scan_index_weights"], summary["hot_spots"]) == ("Spiers", "reviewed by a person")
    assert not any(b"Secret" in path.read_bytes() for path in tmp_path.iterdir())


def test_a_caption_reaches_no_saved_view(patient, tmp_path):
    views = patient.views.copy()
    views[:, 960:970, 10:90:2] = 200
    patient.segment(views).save(tmp_path)
    saved = sitk.GetArrayFromImage(priorseg.load_findings(tmp_path).scan.anterior)
    assert saved[950:].max() < 20
    assert np.array_equal(saved[patient.labels[0] > 0], views[0][patient.labels[0] > 0])


def test_a_failed_scan_has_no_index(patient, tmp_path):
    result = patient.segment(np.random.default_rng(0).poisson(5, (2, 256, 64)).astype(np.float32))
    result.save(tmp_path)
    assert math.isnan(result.findings.index.total)
    assert json.loads((tmp_path / "result.json").read_text())["bone_scan_index"] is None
    assert {record["bone_scan_index"] for record in region_table(result.findings).records()} == {None}


def test_the_report_is_one_file_that_keeps_text_as_text(diseased, tmp_path):
    priorseg.write_bone_report(diseased.findings, tmp_path / "report.html", "<script>x</script>")
    page = (tmp_path / "report.html").read_text("utf-8")
    assert diseased.findings.summary() in page
    assert "<script" not in page
    assert page.count("src=") == page.count('src="data:image/png') == 1
    assert page.count("<td>both</td>") == 3
