"""Figures through matplotlib's objects alone: pyplot would pick a window system, which Slicer does not have."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import Any

from priorseg.core.types import FilePath
from priorseg.io.writing import atomic

COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#d55e00", "#56b4e9", "#000000", "#f0e442", "#999999", "#882255")
"""Distinct with any colour vision."""


def require_plotting() -> None:
    """Raise ModuleNotFoundError now, and not after the study that is to be plotted."""
    import_module("matplotlib")


@contextmanager
def figure(path: FilePath, panels: int, *, share_y: bool = False, fitted: bool = True) -> Iterator[Any]:
    """Yield a row of axes, and save the figure after the block. Margins `fitted` to the labels double the time."""
    from matplotlib.figure import Figure

    width = max(6.0, 4.4 * panels)
    drawing = Figure(figsize=(width, 3.8), layout="constrained" if fitted else None)
    if not fitted:
        drawing.subplots_adjust(left=0.8 / width, right=1 - 0.2 / width, bottom=0.22, top=0.97, wspace=0.24)
    axes = drawing.subplots(1, panels, squeeze=False, sharey=share_y)[0]
    for panel in axes:
        panel.spines[["top", "right"]].set_visible(False)
        panel.set_prop_cycle(color=COLOURS)
    yield axes
    with atomic(path) as temporary:
        drawing.savefig(temporary, dpi=110)
