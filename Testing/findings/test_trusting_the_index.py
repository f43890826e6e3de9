"""Disease of any extent, pictures of any kind, and uptake that is normal."""

import json
from dataclasses import replace

import numpy as np
import pytest
import SimpleITK as sitk
from scipy import ndimage

import priorseg
from priorseg.bonescan.display_curve import DisplayCurve
from priorseg.bonescan.scan import BoneScan
from priorseg.core.measures import dice
from priorseg.findings.confluent import with_confluent
from priorseg.findings.detection import decided
from priorseg.findings.levels import in_zones, zones
from priorseg.findings.spots import by_lesion

SPINE_AND_PELVIS = ("cervical spine", "thoracic spine", "lumbar spine", "sacrum", "ilium", "ischium and pubis")
AXIAL = (*SPINE_AND_PELVIS, "skull", "ribs", "sternum")


def with_counts(patient, extra):
    return patient.views + np.random.default_rng(0).poisson(extra).astype(np.float32)


def brightened(patient, mask, factor):
    return with_counts(patient, (factor - 1) * ndimage.gaussian_filter(patient.views * mask, (0, 1.5, 1.5)))


def has_reason(result, words):
    return result.status == "review" and any(words in reason for reason in result.reasons)


@pytest.fixture(scope="module")
def counts(patient, lesions):
    return with_counts(patient, sum(lesion.counts for lesion in lesions))


@pytest.fixture(scope="module")
def index(patient, counts):
    return patient.segment(counts).findings.index.total


@pytest.fixture(scope="module")
def diffuse(patient):
    return patient.segment(brightened(patient, patient.mask(*AXIAL), 3))


@pytest.mark.parametrize("factor", [2, 4])
@pytest.mark.parametrize(("bones", "weight"), [(["lumbar spine"], 4.9), (SPINE_AND_PELVIS, 26.9), (AXIAL, 47.2)])
def test_whole_bones_count_in_full(patient, bones, weight, factor):
    findings = patient.segment(brightened(patient, patient.mask(*bones), factor)).findings
    assert findings.index.total == pytest.approx(weight, rel=0.2)
    assert findings.scan_probability > 0.8


@pytest.mark.parametrize(
    "bones", [("left proximal femur", "left femoral shaft"), ("distal femur",), ("left lower leg",)]
)
def test_a_cold_bone_makes_no_other_seem_diseased(patient, bones):
    cold = ndimage.gaussian_filter(ndimage.binary_dilation(patient.mask(*bones), np.ones((1, 9, 9))) * 0.85, (0, 3, 3))
    views = np.random.default_rng(0).binomial(patient.views.astype(int), 1 - cold).astype(np.float32)
    assert patient.segment(views).findings.index.total < 0.3


@pytest.mark.parametrize("name", ["64", "67"])
def test_the_hip_opposite_a_prosthesis_is_no_lesion(shared, name):
    scan = priorseg.read_bone_scan(*(shared / f"data/bone/train/{name}_{view}.jpg" for view in ("ant", "post")))
    before = priorseg.segment_bone_scan(scan)
    hip = [r.label for r in before.regions if r.name in ("left proximal femur", "left ischium and pubis")]
    views = []
    for view in before.views.values():
        cold = ndimage.gaussian_filter(0.9 * ndimage.maximum_filter(np.isin(view.region_labels, hip), 17), 3)
        kept = np.random.default_rng(0).binomial(sitk.GetArrayFromImage(view.image).astype(int), 1 - cold)
        views.append(sitk.GetImageFromArray(kept.astype(np.uint8)))
    after = priorseg.segment_bone_scan(BoneScan(*views))
    assert after.findings.index.total == pytest.approx(before.findings.index.total, abs=0.15)


def test_bright_knees_do_not_hide_diffuse_disease(patient):
    views = brightened(patient, patient.mask(*AXIAL, "distal femur"), 2.5)
    assert patient.segment(views).findings.index.total > 0.8 * 47.2


def test_a_skeleton_that_is_bright_throughout_is_judged_by_soft_tissue(patient):
    bones = ndimage.gaussian_filter(1.0 * (patient.labels > 0), (0, 1.5, 1.5))
    views = np.random.default_rng(0).binomial(patient.views.astype(int), 0.2 + 0.8 * bones).astype(np.float32)
    result = patient.segment(views)
    assert has_reason(result, "diffuse")
    assert result.findings.index.total > 40


def test_diffuse_disease_is_named_and_is_no_cure(diseased, diffuse):
    assert has_reason(diffuse, "diffuse")
    follow_up = priorseg.compare_bone_scans(diseased, diffuse)
    assert follow_up.counts["gone"] == 0
    assert follow_up.measured["later_index"] > 40


def test_confluent_disease_can_be_saved_and_rejected(diffuse, tmp_path):
    diffuse.save(tmp_path)
    loaded = priorseg.load_result(tmp_path)
    assert loaded.verdict == diffuse.verdict
    assert loaded.findings.index.total == pytest.approx(diffuse.findings.index.total)
    assert json.loads((tmp_path / "result.json").read_text())["scan_probability"] > 0.8
    skull = next(s for s in loaded.findings.lesions if s.confluent and loaded.findings.region_of(s) == "skull")
    rest = loaded.findings.with_decision(skull.number, False)
    assert loaded.findings.index.total - rest.index.total == pytest.approx(11.1, rel=0.2)


@pytest.mark.parametrize("gamma", [0.5, 0.75, 1.5])
def test_a_display_curve_is_undone(patient, counts, index, gamma, tmp_path):
    result = patient.segment(np.rint(255 * (counts / counts.max()) ** gamma).astype(np.uint8), counts=False)
    assert result.measured["display_gamma"] == pytest.approx(gamma, rel=0.08)
    assert result.status == "ok"
    assert result.findings.index.total == pytest.approx(index, rel=0.15)
    result.save(tmp_path)
    again, first = priorseg.load_findings(tmp_path).views["anterior"], result.views["anterior"]
    assert again.smoothed.max() == pytest.approx(first.smoothed.max(), rel=0.05)


def test_the_curve_of_a_zoomed_picture_is_read(patient, counts):
    zoomed = ndimage.zoom(np.rint(255 * (counts / counts.max()) ** 0.6).astype(np.uint8), (1, 1.5, 1.5), order=0)
    assert patient.segment(zoomed, None, None, False).measured["display_gamma"] == pytest.approx(0.6, rel=0.08)


def test_the_blur_around_intense_spots_is_no_further_disease(patient):
    sites = ("lumbar spine", "left ilium", "right ribs", "left ribs", "right femoral shaft", "left humerus")
    spots = [patient.lesion(site, "posterior", radius=4) for site in sites]
    findings = patient.segment(with_counts(patient, 6 * sum(spot.counts for spot in spots))).findings
    assert (findings.lesion_count, any(spot.confluent for spot in findings.lesions)) == (6, False)


def test_a_raised_black_level_is_undone(patient, counts, index, tmp_path):
    result = patient.segment(np.clip(counts - 8, 0, 255).astype(np.uint8), counts=False)
    assert any("black level" in remark for remark in result.remarks)
    assert result.findings.index.total == pytest.approx(index, rel=0.15)
    result.save(tmp_path)
    assert priorseg.load_findings(tmp_path).views["anterior"].curve == result.views["anterior"].curve


def test_counts_that_overflowed_feign_no_curve(patient):
    bladder = patient.lesion("sacrum", "anterior", radius=14).counts
    wrapped = (with_counts(patient, 12 * bladder) % 256).astype(np.uint8)
    assert patient.segment(wrapped, counts=False).views["anterior"].curve == DisplayCurve()


def test_bones_multiplied_with_their_noise_feign_no_curve(patient):
    result = patient.segment(patient.views * (1 + 2 * patient.mask(*SPINE_AND_PELVIS)).astype(np.float32))
    assert result.findings.index.total == pytest.approx(26.9, rel=0.2)


def test_an_index_that_hangs_on_the_curve_is_doubted(patient):
    faint = brightened(patient, patient.mask("lumbar spine"), 1.55)
    assert patient.segment(faint).status == "ok"
    picture = np.rint(255 * (faint / faint.max()) ** 0.6).astype(np.uint8)
    assert has_reason(patient.segment(picture, counts=False), "hangs on")


@pytest.mark.parametrize("shift", [(1, 0), (0, -1), (3, 2)])
def test_the_index_is_the_same_anywhere_in_the_picture(patient, counts, index, shift):
    assert patient.segment(np.roll(counts, shift, (1, 2))).findings.index.total == pytest.approx(index, abs=0.01)


def test_a_full_bladder_is_outlined_and_is_no_lesion(patient, diseased):
    row, column = np.argwhere(sitk.GetArrayFromImage(diseased.views["anterior"].organs) == 1).mean(0)
    rows, columns = np.indices(patient.views.shape[1:])
    full = np.hypot(rows - row + 10, columns - column) < 20
    urine = 150 * ndimage.gaussian_filter(full.astype(float), 2)
    result = patient.segment(with_counts(patient, np.stack([urine, urine[:, ::-1] / 2])))
    assert dice(sitk.GetArrayFromImage(result.views["anterior"].organs) == 1, full) > 0.8
    assert result.findings.index.total < 0.05


def test_a_bladder_over_the_sacrum_is_no_disease_and_a_bright_sacrum_is(patient):
    sacrum = patient.mask("sacrum")
    row, column = np.argwhere(sacrum[1, :, ::-1]).mean(0)
    rows, columns = np.indices(patient.views.shape[1:])
    urine = 200 * ndimage.gaussian_filter(1.0 * (np.hypot(rows - row - 14, columns - column) < 28), 2)
    result = patient.segment(with_counts(patient, np.stack([urine, 0.8 * urine[:, ::-1]])))
    assert has_reason(result, "bladder")
    assert result.findings.index.total < 0.3
    result = patient.segment(brightened(patient, sacrum, 4))
    assert (result.status, result.findings.index.total) == ("ok", pytest.approx(3.1, rel=0.2))


def test_a_kidney_is_found_where_it_lies(patient, diseased):
    def left_kidney(result):
        return sitk.GetArrayFromImage(result.views["posterior"].organs) == 3

    usual = left_kidney(diseased)
    lower = np.roll(usual, 15, 0)
    views = patient.views.copy()
    views[1] = (views[1] + 14 * ndimage.gaussian_filter(1.0 * lower - 0.3 * usual, 2)).clip(0)
    assert dice(left_kidney(patient.segment(views)), lower) > 0.85 > dice(usual, lower)


def test_a_picture_that_cannot_be_measured_says_so(patient, counts):
    smoothed = ndimage.gaussian_filter(counts, (0, 1, 1))
    assert has_reason(patient.segment(np.sqrt(smoothed), counts=False), "display curve")
    assert has_reason(patient.segment(np.tanh(counts / 70), counts=False), "display curve")
    assert has_reason(patient.segment(np.minimum(counts, 90), counts=False), "clipped")


def test_a_smoothed_picture_is_doubted_only_if_its_index_hangs_on_the_curve(patient):
    result = patient.segment(ndimage.gaussian_filter(patient.views, (0, 1, 1)) ** 0.75, counts=False)
    assert (result.status, result.findings.index.total) == ("ok", 0)
    assert any("display curve" in remark for remark in result.remarks)
    faint = patient.views + 0.4 * sum(
        patient.lesion(f"{side} {bone}", "posterior", radius=7).counts
        for side, bone in (("left", "ilium"), ("right", "ribs"), ("left", "humerus"), ("right", "femoral shaft"))
    )
    assert has_reason(patient.segment(ndimage.gaussian_filter(faint, (0, 1, 1)) ** 0.75, counts=False), "hangs on")


def test_a_cold_bone_in_a_smoothed_picture_makes_no_disease(patient):
    cold = ndimage.binary_dilation(patient.mask("left proximal femur", "left femoral shaft"), np.ones((1, 9, 9)))
    views = ndimage.gaussian_filter(patient.views * (1 - 0.85 * cold), (0, 1, 1))
    assert patient.segment(views, counts=False).findings.index.total < 0.3


def test_confluent_disease_under_a_raised_black_level_is_doubted(patient):
    views = brightened(patient, patient.mask("lumbar spine", "sacrum"), 3)
    assert has_reason(patient.segment(np.clip(views - 8, 0, None), counts=False), "black level")


def test_one_view_and_an_affine_fit_are_pointed_out(patient, diseased):
    assert any("Only the posterior" in remark for remark in patient.segment([None, patient.views[1]]).remarks)
    assert has_reason(priorseg.segment_bone_scan(diseased.scan, regularization="affine"), "affine")


def test_oblong_pixels_and_views_side_by_side_give_the_same_index(counts, index):
    oblong = [sitk.GetImageFromArray(view) for view in counts.reshape(2, 512, 2, 256).sum(2)]
    for view in oblong:
        view.SetSpacing((2.3, 4.6))
    for scan in (
        priorseg.read_bone_scan(*oblong),
        priorseg.read_bone_scan(sitk.GetImageFromArray(np.hstack(counts[::-1]))),
    ):
        result = priorseg.segment_bone_scan(scan)
        assert (result.status, result.findings.lesion_count) == ("ok", 3)
        assert result.findings.index.total == pytest.approx(index, rel=0.15)


def test_a_bright_spot_on_the_picture_s_edge_is_no_crash(patient):
    views = patient.views[:, patient.labels.any((0, 2)).argmax() + 6 :, 45:-45].copy()
    views[:, 300:420:30, -3:] = views[:, :3, 80:90] = 400
    assert priorseg.segment_bone_scan(BoneScan(*map(sitk.GetImageFromArray, views))).findings.index.total < 1


def test_growth_plates_are_left_out_and_a_lesion_is_not(patient, lesions):
    sites = [("distal femur", 0.6), ("lower leg", 0.03), ("humerus", 0.08)]
    plates = [patient.lesion(f"{s} {bone}", "anterior", 12, along) for bone, along in sites for s in ("left", "right")]
    result = patient.segment(patient.views + 2 * sum(plate.counts for plate in plates) + lesions[0].counts)
    assert has_reason(result, "growth plates")
    assert {result.findings.region_of(spot) for spot in result.findings.lesions} <= {"thoracic spine", "sternum"}
    assert result.findings.lesion_count == 1


def test_a_bright_vertex_is_no_lesion(patient):
    skull = patient.mask("skull")
    cap = skull & (np.arange(1024)[:, None] < skull.any((0, 2)).argmax() + 12)
    assert patient.segment(brightened(patient, cap, 3)).findings.index.total == 0


def test_a_doubtful_lesion_counts_in_part_until_a_person_accepts_it(diseased):
    sure = diseased.findings

    def at(probability):
        return replace(sure, spots=decided([replace(spot, probability=probability) for spot in sure.lesions], 0.1))

    totals = np.array([at(probability).index.total for probability in np.arange(0.05, 1, 0.01)])
    assert (totals[0], totals[-1]) == (0, pytest.approx(sure.index.total))
    assert 0 <= np.diff(totals).min() <= np.diff(totals).max() < 0.03 * totals[-1]
    assert at(0.2).index.uncertainty > at(0.9).index.uncertainty
    assert at(0.2).confirmed().index.total == pytest.approx(totals[-1])


@pytest.mark.parametrize(
    ("chances", "listed"),
    [((0.9, 0.2), [True, True]), ((0.9, 0.05), [True]), ((0.05, 0.9), [True, True]), ((0.05, 0.05), [False, False])],
)
def test_a_lesion_s_faint_shadow_is_not_listed(diseased, chances, listed):
    bright_and_faint = by_lesion(diseased.findings.lesions)[1]
    spots = [replace(spot, probability=chance) for spot, chance in zip(bright_and_faint, chances, strict=True)]
    kept = decided(spots, 0.1)
    assert [spot.accepted for spot in kept] == listed
    assert kept[0].view == bright_and_faint[0].view


@pytest.mark.parametrize(
    ("name", "words", "limits"),
    [("train/225", "diffuse", (30, 70)), ("test/267", "diffuse", (30, 70)), ("hard/171", "growth plates", (0, 1.5))],
)
def test_real_hard_scans_are_named(shared, name, words, limits):
    scan = priorseg.read_bone_scan(*(shared / f"data/bone/{name}_{view}.jpg" for view in ("ant", "post")))
    result = priorseg.segment_bone_scan(scan)
    assert has_reason(result, words)
    assert limits[0] <= result.findings.index.total < limits[1]


@pytest.mark.parametrize(("share", "listed"), [(0.005, False), (0.5, True)])
def test_a_patch_that_hardly_counts_is_no_lesion(diseased, share, listed):
    zone = zones(diseased.findings.model)
    shares = share * in_zones(zone, "lumbar spine")
    assert bool(with_confluent([], diseased.views, shares, np.ones(zone.shape), zone)) == listed
