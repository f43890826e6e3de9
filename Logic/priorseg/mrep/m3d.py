"""Pablo's `.m3d` files: nested `name { ... }` blocks of `key = value;` entries, with one figure."""

import math
import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from priorseg.core.errors import InputError
from priorseg.core.grid import Grid
from priorseg.core.types import Array, FilePath
from priorseg.io.text import decoded
from priorseg.io.writing import write_text
from priorseg.mrep.atoms import MRep, dot, length, unit
from priorseg.mrep.boundary import quad_areas
from priorseg.mrep.topology import topology

type Block = dict[str, Any]
MAX_ATOMS = 400
_MAX_BYTES = 2**23
_LARGEST = 1e9  # of any number; products of a few stay finite
_STATEMENT = re.compile(r"([^{};]*)([{};]|$)")


def read_m3d(path: FilePath) -> MRep:
    """The file's figure, in the millimetres of its `world` block, or in its own units without one.

    Atoms with a quaternion are read exactly. Atoms with separate spokes keep both spokes' tips and the crest's
    length; the hub moves to make the spokes equal, and the crest follows their bisector.

    >>> priorseg.read_m3d("day5/medial.m3d").hubs.shape[-1]
    3
    """
    text = decoded(path, _MAX_BYTES).content
    try:
        model = _parse(text)["model"]
        if int(model.get("figureCount", 1)) != 1 or model["figure[0]"].get("type", "QuadFigure") != "QuadFigure":
            raise InputError(f"{path} does not hold exactly one slab figure; save that figure by itself in Pablo.")
        figure = model["figure[0]"]
        grid = int(figure["numRows"]), int(figure["numColumns"])
        if min(grid) < 2 or math.prod(grid) > MAX_ATOMS:
            raise InputError(
                f"{path} has {grid[0]} x {grid[1]} atoms; resample it to 2 x 2 or more, {MAX_ATOMS} at most."
            )
        atoms = np.array([_atom(figure[f"primitive[{row}][{column}]"]) for row, column in np.ndindex(grid)])
        corner, scale = _world(model["world"]) if "world" in model else (0, 1)
        return _assemble(corner + scale * atoms, grid)
    except InputError:
        raise
    except KeyError as error:
        raise InputError(f"{path} lacks the entry {error}, so it is no whole m-rep; save it again.") from error
    except (ValueError, TypeError, AttributeError) as error:
        raise InputError(f"{path} is not an .m3d model, or is damaged; save it again.") from error


def write_m3d(mrep: MRep, path: FilePath, grid: Grid) -> None:
    """Write `mrep` in the unit cube of the upright LPS box around its image's `grid`."""
    corners = grid.to_world(np.array(list(np.ndindex(2, 2, 2))) * grid.shape - 0.5)
    corner, extent = corners.min(0), np.ptp(corners, axis=0)
    scale = extent.max()
    figure: Block = {
        "numRows": mrep.grid[0], "numColumns": mrep.grid[1], "numLandmarks": 0, "positivePolarity": 1,
        "positiveSpace": 1, "smoothness": 50, "type": "QuadFigure", "color": {"red": 1, "green": 0.7, "blue": 0.2},
    }  # fmt: skip
    for index, at in enumerate(np.ndindex(mrep.grid)):
        atom: Block = {"type": "EndPrimitive" if index in mrep.rim else "StandardPrimitive", "selected": 1}
        atom |= _xyz((mrep.hubs[at] - corner) / scale)
        for k, spoke in enumerate([*mrep.spokes[at], unit(mrep.spokes[at].sum(0))]):
            atom[f"r[{k}]"] = float(mrep.radii[at] / scale * (mrep.elongations[at] if k == 2 else 1))
            atom |= {f"u{axis}[{k}]": value for axis, value in _xyz(spoke).items()}
        figure[f"primitive[{at[0]}][{at[1]}]"] = atom
    tree = dict.fromkeys(("attachmentMode", "blendAmount", "blendExtent", "childCount", "figureId", "linkCount"), 0)
    spacing = np.abs(grid.matrix).max(1)
    origin = corner + spacing / 2
    model = {
        "figureCount": 1,
        "name": "PriorSeg",
        "figureTrees": {"count": 1, "tree[0]": tree},
        "figure[0]": figure,
        "transformation": {"scale": 1, "rotation": {"w": 1, **_xyz(np.zeros(3))}, "translation": _xyz(np.zeros(3))},
        "world": {"origin": _xyz(origin), "spacing": _xyz(spacing), "bound": _xyz(origin + extent)},
    }
    write_text("".join(_lines({"coordSystem": {"yDirection": 1}, "model": model}, "")), path)


def _parse(text: str) -> Block:
    opened: list[Block] = [{}]
    for words, mark in _STATEMENT.findall(text):
        if mark == "{":
            opened.append({})
            opened[-2]["".join(words.split())] = opened[-1]
        elif mark == ";":
            key, _, value = words.partition("=")
            opened[-1]["".join(key.split())] = value.strip()
        elif mark == "}":
            if len(opened) == 1:
                raise ValueError("a brace closes nothing")
            opened.pop()
    if len(opened) > 1:
        raise ValueError("a block is never closed")
    return opened[0]


def _lines(block: Block, indent: str) -> Iterator[str]:
    for key, value in block.items():
        if isinstance(value, dict):
            yield from (f"{indent}{key} {{\n", *_lines(value, indent + "   "), f"{indent}}}\n")
        else:
            yield f"{indent}{key} = {value};\n"


def _xyz(vector: Array) -> Block:
    return dict(zip("xyz", vector.tolist(), strict=True))


def _numbers(block: Block, *keys: str) -> Array:
    values = np.array([float(block[key]) for key in keys])
    if not (np.abs(values) < _LARGEST).all():
        raise ValueError("a number is out of range")
    return values


def _atom(atom: Block) -> Array:
    """(4, 3): the hub, and the tips of side 0, side 1 and the crest."""
    hub = _numbers(atom, *"xyz")
    if "qx" in atom:
        radius, theta, elongation = _numbers({"elongation": 1, **atom}, "r", "theta", "elongation")
        cosine, sine = np.cos(np.radians(theta)), np.sin(np.radians(theta))
        local = radius * np.array([[cosine, -sine, 0], [cosine, sine, 0], [elongation, 0, 0]])
        quaternion = unit(_numbers(atom, "qw", "qx", "qy", "qz"))
        turned = np.cross(quaternion[1:], local)
        spokes = local + 2 * (quaternion[0] * turned + np.cross(quaternion[1:], turned))
    else:
        sides = (0, 1, 2 if "r[2]" in atom else 0)
        spokes = np.array(
            [_numbers(atom, f"r[{k}]") * unit(_numbers(atom, *(f"u{axis}[{k}]" for axis in "xyz"))) for k in sides]
        )
    return np.vstack([hub, hub + spokes])


def _world(world: Block) -> tuple[Array, Array]:
    """The unit cube's corner and signed side: the image's corner, and its longest extent."""
    origin, bound = (_numbers(world[key], *"xyz") for key in ("origin", "bound"))
    spacing = _numbers(world["spacing"], *"xyz") if "spacing" in world else np.zeros(3)
    return origin - np.abs(spacing) / 2, np.where(spacing < 0, -1, 1) * np.abs(bound - origin).max()


def _assemble(atoms: Array, grid: tuple[int, int]) -> MRep:
    hubs, first, second, crests = atoms.swapaxes(0, 1)
    layout = topology(grid)
    if dot(quad_areas(hubs[layout.sheet]), (first - second)[layout.sheet].mean(1)).sum() < 0:
        first, second = second, first
    if length(first - second).min() <= 1e-9 * np.ptp(atoms):
        raise ValueError("an atom has no thickness")
    return MRep.from_tips(hubs.reshape(*grid, 3), np.concatenate([first, second, crests[layout.rim]]))
