"""Pictures on which a day's contours can be checked: close up, in a soft-tissue window, with the plan's beside them."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import product

import numpy as np
import PIL.Image
import PIL.ImageDraw
import PIL.ImageFont

from priorseg.core.geometry import affine_indices, transformed
from priorseg.core.grid import Grid
from priorseg.core.image import Image
from priorseg.core.intensities import soft_tissue_window
from priorseg.core.overlay import VIEWS
from priorseg.core.result import Verdict
from priorseg.core.sampling import sample_linear
from priorseg.core.structures import Structure, Structures, label_colour
from priorseg.core.types import Array

_MARGIN = 15.0  # mm
_LARGE = 3e6  # mm³: the body or the couch, which the picture does not widen for
_PANEL, _TILE, _COLUMNS, _MOST_SLICES = 420, 210, 6, 120
_LINE, _LEGEND_COLUMNS = 20, 3
_SIDES = ("axial", "coronal", "sagittal")


@dataclass(frozen=True, eq=False)
class Pictures:
    """`found` lie on the grid of `scan`; `on_bones` takes the points of the `planned` there."""

    scan: Image
    found: Structures
    verdicts: Mapping[str, Verdict]
    planned: Structures
    on_bones: Array

    def overview(self) -> PIL.Image.Image:
        """Three views through the target, or else the smallest organ."""
        low, high = self._bounds
        through = min(self._close, key=lambda one: (one.type not in ("PTV", "CTV", "GTV"), one.voxels))
        centre = through.centre(self.scan.grid) if through.voxels else (low + high) / 2
        panels = []
        for (down, right), side in zip(VIEWS, _SIDES, strict=True):
            normal = np.abs(np.cross(down, right))
            panels.append(self._panel((low + high) / 2 * (1 - normal) + centre * normal, down, right, _PANEL, side))
        return self._sheet(panels, 3)

    def slices(self) -> PIL.Image.Image:
        """The scan's axial slices through the structures, from the head down."""
        low, high = self._bounds
        grid = self.scan.grid
        step = float(grid.spacing[grid.lengthwise])
        step *= np.ceil((high[2] - low[2]) / step / _MOST_SLICES)
        first, last = (np.array([low[2] + _MARGIN, high[2] - _MARGIN]) - grid.origin[2]) / step
        levels = grid.origin[2] + step * np.arange(np.ceil(last - 1e-3), np.floor(first + 1e-3) - 1, -1)
        middle = (low + high)[:2] / 2
        down, right = VIEWS[0]
        tiles = [self._panel(np.append(middle, z), down, right, _TILE, f"{z:.1f} mm") for z in levels]
        return self._sheet(tiles, _COLUMNS)

    @cached_property
    def _close(self) -> list[Structure]:
        shown = [one for one in self.found if one.voxels] or list(self.found)
        volume = self.scan.grid.voxel_volume
        return [
            one for one in shown if one.type not in ("EXTERNAL", "SUPPORT") and one.voxels * volume < _LARGE
        ] or shown

    @cached_property
    def _bounds(self) -> tuple[Array, Array]:
        corners = np.concatenate([self.scan.grid.cropped(one.box).corners for one in self._close])
        return corners.min(0) - _MARGIN, corners.max(0) + _MARGIN

    @cached_property
    def _window(self) -> tuple[float, float]:
        box = self.scan.grid.box_around(np.array(self._bounds), least=1)
        return soft_tissue_window(self.scan.values[box], self.scan.kind)

    def _panel(self, centre: Array, down: Array, right: Array, size: int, caption: str) -> PIL.Image.Image:
        low, high = self._bounds
        width = float(max((high - low) @ np.abs(down), (high - low) @ np.abs(right)))
        matrix = np.column_stack([np.cross(right, down), down, right]) * width / size
        view = Grid((1, size, size), matrix, centre - (down + right) * width / 2)
        darkest, brightest = self._window
        values = _seen(self.scan.values, self.scan.grid, view.affine, size, darkest)
        grey = np.clip((values - darkest) / (brightest - darkest), 0, 1)
        picture = (255 * grey).astype(np.uint8)[..., None].repeat(3, 2)
        dotted = np.indices((size, size)).sum(0) % 6 < 2
        in_plan = np.linalg.solve(self.on_bones, view.affine)
        for structures, affine, drawn in ((self.planned, in_plan, dotted), (self.found, view.affine, True)):
            for one in structures:
                inside = _seen(one.inside, structures.grid.cropped(one.box), affine, size, 0) > 0.5
                rim = (inside != np.roll(inside, 1, 0)) | (inside != np.roll(inside, 1, 1))
                picture[1:, 1:][np.nonzero((rim & drawn)[1:, 1:])] = _colour(one)
        panel = PIL.Image.fromarray(picture)
        PIL.ImageDraw.Draw(panel).text((4, 2), caption, "white", _font(), stroke_width=1, stroke_fill="black")
        return panel

    def _sheet(self, panels: list[PIL.Image.Image], columns: int) -> PIL.Image.Image:
        """The legend, and under it the panels in rows."""
        size = panels[0].width
        top = _LINE * (1 - -len(self.found) // _LEGEND_COLUMNS) + 8
        sheet = PIL.Image.new("RGB", (columns * size, top - -len(panels) // columns * size))
        pen = PIL.ImageDraw.Draw(sheet)
        pen.text((6, 3), "Solid: this day. Dotted: the plan, aligned on bone.", "white", _font())
        for number, one in enumerate(self.found):
            row, column = divmod(number, _LEGEND_COLUMNS)
            left, line = 6 + column * sheet.width // _LEGEND_COLUMNS, _LINE * (row + 1) + 3
            status = self.verdicts[one.name].status
            pen.line((left, line + 9, left + 24, line + 9), _colour(one), 3)
            text = " ".join(one.name.split())[:40] + f" ({status})" * (status != "ok")
            pen.text((left + 32, line), text, "white" if status == "ok" else "orange", _font())
        for number, panel in enumerate(panels):
            sheet.paste(panel, (number % columns * size, top + number // columns * size))
        return sheet


def _seen(values: Array, grid: Grid, view: Array, size: int, beyond: float) -> Array:
    """(size, size): `values` in the one slice of the grid whose homogeneous matrix is `view`."""
    found = np.full((size, size), beyond, np.float32)
    to_index = np.linalg.solve(grid.affine, view)
    corners = (to_index @ np.array([[0, 0, 0, 1], [0, size, 0, 1], [0, 0, size, 1], [0, size, size, 1]]).T)[:3]
    first = np.clip(np.floor(corners.min(1)), 0, grid.shape).astype(int)
    last = np.clip(np.ceil(corners.max(1)) + 1, 0, grid.shape).astype(int)
    if (first >= last).any():
        return found
    # Only the few slices that the view meets are read, and only at the pixels that they cover.
    part = np.pad(values[tuple(map(slice, first, last))], 1, constant_values=beyond)
    to_index[:3, 3] -= first - 1
    covered = transformed(np.linalg.inv(to_index), np.array(list(product(*((0, n - 1) for n in part.shape)))))[:, 1:]
    top_left, bottom_right = np.clip([np.floor(covered.min(0)), np.ceil(covered.max(0)) + 1], 0, size).astype(int)
    to_index[:3, 3] += to_index[:3, 1:3] @ top_left
    indices = affine_indices(to_index, (1, *(bottom_right - top_left)))[:, 0]
    found[tuple(map(slice, top_left, bottom_right))] = sample_linear(part, indices)
    return found


def _colour(structure: Structure) -> tuple[int, ...]:
    return tuple(round(255 * channel) for channel in structure.colour or label_colour(structure.value))


def _font() -> PIL.ImageFont.ImageFont | PIL.ImageFont.FreeTypeFont:
    return PIL.ImageFont.load_default(14)
