"""One structure over a course."""

from collections.abc import Mapping

import numpy as np

from priorseg.core.types import FilePath
from priorseg.course.dose import Histogram
from priorseg.course.record import Entry
from priorseg.report.figures import COLOURS, figure

_MOST_TICKS = 8


def plot_structure(
    planned_ml: float, days: Mapping[str, Entry | None], on_plan: Mapping[str, Histogram], path: FilePath
) -> None:
    """Its volume and its shift, on the days that show all of it; and its dose-volume histograms, if there are any."""
    figures = np.array([[one.volume_ml, *one.shift] if one and one.shift else [np.nan] * 4 for one in days.values()])
    doubted = np.array([bool(one and one.verdict.status != "ok") for one in days.values()])
    at = np.arange(len(days))
    with figure(path, 2 + bool(on_plan), fitted=False) as (volumes, shifts, *doses):
        volumes.axhline(planned_ml, color="k", linestyle=":", label="plan")
        volumes.plot(at, figures[:, 0], "o-", label="day")
        if doubted.any():
            volumes.plot(at[doubted], figures[doubted, 0], "o", color=COLOURS[4], label="to review")
        volumes.set(ylabel="volume (ml)", ylim=(0, 1.25 * np.nanmax([planned_ml, *figures[:, 0]])))
        shifts.axhline(0, color="k", linestyle=":")
        shifts.plot(at, figures[:, 1:], "o-", label=["left", "back", "up"])
        reach = 1.2 * np.nanmax([2, *np.abs(figures[:, 1:]).ravel()])
        shifts.set(ylabel="shift against bone (mm)", ylim=(-reach, reach))
        step = -(-len(days) // _MOST_TICKS)
        for panel in (volumes, shifts):
            panel.set_xticks(at[::step], [day[:14] for day in days][::step], rotation=30, parse_math=False)
        for panel in doses:
            daily = [one.histogram for one in days.values() if one and one.histogram]
            curves = [(one, "#aaaaaa", "_" if n else "each day") for n, one in enumerate(daily)]
            curves += [(one, colour, kind) for (kind, one), colour in zip(on_plan.items(), COLOURS, strict=False)]
            for one, colour, label in curves:
                panel.plot([0, *one.doses], [100, *np.linspace(100, 0, len(one.doses))], color=colour, label=label)
            panel.set(xlabel="dose (Gy), not recalculated", ylabel="volume (%)")
        for panel in (volumes, shifts, *doses):
            panel.legend(frameon=False)
