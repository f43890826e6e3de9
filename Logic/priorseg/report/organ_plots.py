"""The plots of an organ study: Figs. 3 to 5 of Stough et al., and accuracy against training days."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from priorseg.core.pca import principal_components
from priorseg.core.types import Array, FilePath
from priorseg.organ.model import OrganModel
from priorseg.organ.study import StudyRow
from priorseg.report.figures import COLOURS, figure

type RowsByMatch = Mapping[str, Sequence[StudyRow]]
_MOST_CURVES = 400  # more would only darken the plot
_MEASURES = {"mean_distance": "mean surface distance (mm)", "dice": "Dice"}


def plot_clusters(model: OrganModel, path: FilePath) -> None:
    """Fig. 3: the pooled quantile functions with the cluster centres, and each cluster's mean and spread."""
    pooled, types = _pooled(model)
    centres = model.appearance.region_types.centres
    with figure(path, 1 + len(centres), share_y=True) as (everything, *panels):
        _curves(everything, pooled, "#888888")
        for number, (centre, panel) in enumerate(zip(centres, panels, strict=True)):
            members = pooled[types == number]
            everything.plot(_shares(centre), centre, color=COLOURS[number], linewidth=2.5, label=f"centre {number + 1}")
            panel.set(title=f"Region type {number + 1}: mean ± 2 SD", xlabel="quantile")
            if len(members):
                _curves(panel, members, COLOURS[number])
                for deviations, style in ((0, "-"), (-2, "--"), (2, "--")):
                    panel.plot(_shares(centre), members.mean(0) + deviations * members.std(0), f"k{style}")
        everything.set(title="Every exterior patch", xlabel="quantile", ylabel=_intensity(model))
        everything.legend(frameon=False, loc="lower right")


def plot_one_point(model: OrganModel, path: FilePath) -> None:
    """Fig. 4: the days of one boundary point among all patches. It is the point that its cluster describes worst."""
    quantiles = model.appearance.exterior_quantiles()
    regions = model.appearance.region_types
    pooled, types = _pooled(model)
    away = np.linalg.norm(quantiles.mean(0) - regions.centres[regions.of_patch], axis=1)
    spread = np.sqrt(quantiles.var(0).sum(1))
    point = quantiles[:, np.argmax(away / (spread + np.median(spread) + 1e-9))]
    components = principal_components(pooled.astype(float), 2)
    with figure(path, 2) as (plane, curves):
        _curves(curves, pooled, "#888888")
        for number, centre in enumerate(regions.centres):
            places = (pooled[types == number] - components.mean) @ components.modes.T
            plane.scatter(*places.T, s=4, alpha=0.35, linewidths=0, color=COLOURS[number], label=f"type {number + 1}")
            curves.plot(_shares(centre), centre, color=COLOURS[number], linewidth=2.5, zorder=3)
        plane.scatter(*((point - components.mean) @ components.modes.T).T, s=14, color="k", label="one point")
        curves.plot(_shares(point), point.T, color="k", linewidth=0.7)
        plane.set(title="Pooled principal components", xlabel="first", ylabel="second")
        plane.legend(frameon=False, markerscale=2)
        curves.set(title="Quantile functions", xlabel="quantile", ylabel=_intensity(model))


def plot_scores(by_match: RowsByMatch, path: FilePath, *, against_days: bool) -> None:
    """Fig. 5: each match's results, sorted from best to worst on their own, with the median in the legend.

    Or else each day's accuracy against the number of earlier days that its model had learned.
    """
    with figure(path, 2) as panels:
        for panel, (measure, title) in zip(panels, _MEASURES.items(), strict=True):
            for match, rows in by_match.items():
                values = [getattr(row, measure) for row in rows]
                if against_days:
                    panel.plot([row.training_cases for row in rows], values, ".-", label=match)
                else:
                    values.sort(reverse=measure == "dice")
                    panel.plot(range(1, len(values) + 1), values, ".-", label=f"{match} ({np.median(values):.3f})")
            panel.set(xlabel="training days" if against_days else "cases, best first", ylabel=title)
            panel.xaxis.get_major_locator().set_params(integer=True)
            panel.legend(frameon=False)


def _pooled(model: OrganModel) -> tuple[Array, Array]:
    quantiles = model.appearance.exterior_quantiles()
    return quantiles.reshape(-1, quantiles.shape[-1]), model.appearance.region_types.memberships.argmax(-1).ravel()


def _shares(quantiles: Array) -> Array:
    return (np.arange(quantiles.shape[-1]) + 0.5) / quantiles.shape[-1]


def _curves(panel: Any, quantiles: Array, colour: str) -> None:
    from matplotlib.collections import LineCollection

    shown = np.random.default_rng(0).permutation(quantiles)[:_MOST_CURVES]
    lines = np.stack(np.broadcast_arrays(_shares(shown), shown), -1)
    panel.add_collection(LineCollection(list(lines), colors=colour, linewidths=0.4, alpha=0.25))
    panel.autoscale()


def _intensity(model: OrganModel) -> str:
    return "HU" if model.settings.modality == "ct" else "standardised intensity"
