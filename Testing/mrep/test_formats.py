import json
import random
import re

import numpy as np
import pytest
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from priorseg import InputError
from priorseg.core.grid import Grid
from priorseg.mrep.boundary import implied_boundary
from priorseg.mrep.ellipsoid import ellipsoid_mrep
from priorseg.mrep.m3d import read_m3d, write_m3d
from priorseg.mrep.srep import write_srep

TURN = Rotation.from_rotvec([0.3, -0.5, 0.2])
GRID = Grid((40, 100, 120), TURN.as_matrix()[:, ::-1] * [3, 1, 1], np.array([-50.0, -20, 200]))


def example(grid=(5, 6)):
    return ellipsoid_mrep(np.diag([30.0, 20, 12]) ** 2 / 5, grid).transformed(TURN.as_matrix(), GRID.centre)


def test_m3d_round_trip_through_the_unit_cube(tmp_path):
    write_m3d(example(), tmp_path / "a.m3d", GRID)
    np.testing.assert_allclose(read_m3d(tmp_path / "a.m3d").tips(), example().tips(), atol=1e-8)
    figure = (tmp_path / "a.m3d").read_text().partition("transformation")[0]
    assert all(0 < float(value) < 1 for value in re.findall(r" [xyz] = (.*);", figure))


def test_atoms_with_quaternions(tmp_path):
    atoms = ""
    for row, column in np.ndindex(2, 2):
        qx, qy, qz, qw = (TURN * Rotation.from_euler("x", -90, degrees=True)).as_quat()
        x, y, z = TURN.apply([row, column, 0])
        values = f"x={x}; y={y}; z={z}; qx={qx}; qy={qy}; qz={qz}; qw={qw}; r = 0.5; theta = 60; elongation = 1.2;"
        atoms += f"primitive[{row}][{column}]{{{values}}}"
    (tmp_path / "a.m3d").write_text(f"model {{ name = a b; figure[0] {{ {atoms} numRows = 2; numColumns = 2; }} }}")
    found = read_m3d(tmp_path / "a.m3d")
    np.testing.assert_allclose(found.spokes[1, 0], TURN.apply([[0.5, 0, 0.75**0.5], [0.5, 0, -(0.75**0.5)]]), atol=1e-9)
    np.testing.assert_allclose([found.radii, found.elongations], np.ones((2, 2, 2)) * [[[0.5]], [[1.2]]])


@pytest.mark.parametrize(("name", "grid"), [("hippo", (3, 8)), ("mcfHippo", (5, 5)), ("mcfEll", (5, 5))])
def test_other_programs_files_enclose_a_volume(shared, name, grid):
    found = read_m3d(shared / f"data/formats/{name}.m3d")
    assert found.grid == grid and implied_boundary(found).volume() > 0


def test_damaged_m3d_ends_in_a_model_or_a_clear_error(tmp_path):
    path, chance, refused = tmp_path / "a.m3d", random.Random(0), 0
    write_m3d(example((3, 3)), path, GRID)
    words = re.split(r"(\s+)", path.read_text())
    junk = ["", "{", "}", ";", "=", "nan;", "1e999;", "-1;", "0;", "99999999999;", "é;", "x {", "qx = 1;", "\0"]
    for _ in range(400):
        damaged = words[: chance.choice([None, None, None, chance.randrange(1, len(words))])]
        for _ in range(chance.randint(1, 3)):
            damaged[chance.randrange(len(damaged))] = chance.choice(junk)
        path.write_text("".join(damaged), "utf-8")
        try:
            assert np.isfinite(read_m3d(path).tips()).all()
        except InputError as error:
            assert str(path) in str(error)
            refused += 1
    assert 100 < refused < 400


@pytest.mark.parametrize("grid", [(5, 6), (7, 4)])
def test_srep_spokes_end_on_the_boundary(tmp_path, grid):
    write_srep(example(grid), tmp_path / "a.srep.json")
    stored = json.loads((tmp_path / "a.srep.json").read_text(), parse_int=str)["EllipticalSRep"]
    lines = stored["Skeleton"]
    assert (len(lines), len(lines[0])) == (int(stored["CrestPoints"]), int(stored["Steps"]) + 1)
    assert all(("CrestSpoke" in atom) == (atom is line[-1]) for line in lines for atom in line)
    assert lines[1][0] == lines[-1][0]  # lines meet in pairs on the spine
    spokes = [spoke for line in lines for atom in line for spoke in atom.values()]
    tips = [np.add(spoke["SkeletalPoint"]["Value"], spoke["Direction"]["Value"]) for spoke in spokes]
    assert KDTree(implied_boundary(example(grid), 4).points).query(tips)[0].max() < 1
