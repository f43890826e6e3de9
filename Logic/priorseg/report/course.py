"""A course's tables and page."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

from priorseg.course.dose import NOT_RECALCULATED, Histogram
from priorseg.course.record import CourseRecord, DayRecord, Entry
from priorseg.course.result import SLICES_FILE
from priorseg.io.results import OVERLAY_FILE
from priorseg.io.writing import optional, write_csv, write_image
from priorseg.report.course_plots import plot_structure
from priorseg.report.pages import element, link, picture, table, write_page

TABLE_FILE, DOSE_TABLE_FILE, SUM_FILE, REPORT_FILE = "course.csv", "dose.csv", "summed_dose.nrrd", "report.html"
_SCORES = ("dice", "surface_dice", "distance_95_mm", "mean_distance_mm", "reference_volume_ml")
_SHIFTS = ("shift_left_mm", "shift_back_mm", "shift_up_mm")
_COVERED = (98, 95, 50, 2)  # percent

type OnPlan = Mapping[str, Mapping[str, Histogram]]


def write_course(record: CourseRecord, folder: Path, place: Callable[[str], str], levels: Sequence[float] = ()) -> None:
    """`place(id)` is the folder of a day's result within `folder`. Volumes are given at these dose `levels`, in Gy."""
    header = ["id", "structure", "status", "volume_ml", "planned_volume_ml", *_SHIFTS, "unseen", *_SCORES]
    write_csv([*header, "date", "reasons"], _rows(record), folder / TABLE_FILE)
    on_plan = record.histograms_on_plan()
    if record.dose:
        _write_doses(record, on_plan, levels or record.dose.usual_levels(), folder)
    remarks = list(record.remarks)
    sections = [*_structure_sections(record, on_plan, folder, remarks)]
    parts = [
        *(element("p", remark) for remark in dict.fromkeys(remarks)),
        table(
            ["Structure", "Planned ml", *(day.id for day in record.days)],
            [
                [name, f"{volume:.1f}", *(_volume(day.entries.get(name)) for day in record.days)]
                for name, volume in _planned_volumes(record).items()
            ],
        ),
        element("p", "Shifts are those of a structure's centroid against bone, since the plan."),
        *_dose_section(record, on_plan),
        *sections,
        *(part for day in record.days for part in _day_section(day, place(day.id))),
    ]
    write_page("Treatment course", parts, folder / REPORT_FILE)


def _planned_volumes(record: CourseRecord) -> dict[str, float]:
    return {one.name: one.voxels * record.planned.grid.voxel_volume / 1000 for one in record.planned}


def _rows(record: CourseRecord) -> Iterator[list[object]]:
    for day in record.days:
        for name, planned in _planned_volumes(record).items():
            entry = day.entries.get(name) or Entry(day.verdict)
            figures = [entry.volume_ml, planned, *(entry.shift or (None, None, None)), round(entry.unseen, 3)]
            scores = [getattr(entry.score, column, None) for column in _SCORES]
            words = " ".join(entry.verdict.reasons + entry.verdict.remarks)
            yield [day.id, name, entry.verdict.status, *figures, *scores, day.date, words]


def _write_doses(record: CourseRecord, on_plan: OnPlan, levels: Sequence[float], folder: Path) -> None:
    def figures(one: Histogram) -> list[float]:
        return [one.mean, *map(one.dose_to, _COVERED), *map(one.volume_at, levels), one.beyond]

    rows = [[kind, name, "plan", *figures(one)] for kind, own in on_plan.items() for name, one in own.items()]
    for day in record.days:
        for name, entry in day.entries.items():
            if entry.histogram:
                contours = "drawn" if entry.score else f"found, {entry.verdict.status}"
                rows.append([day.id, name, contours, *figures(entry.histogram)])
    header = ["id", "structure", "contours", "mean_gy", *(f"d{percent}_gy" for percent in _COVERED)]
    header += [*(f"v{level:g}gy_percent" for level in levels), "beyond_dose_grid"]
    write_csv(header, rows, folder / DOSE_TABLE_FILE)
    if (total := record.summed_dose) is not None:
        write_image(total, folder / SUM_FILE)


def _volume(entry: Entry | None) -> str:
    if entry is None or entry.volume_ml is None:
        return "-" if entry else "failed"
    marks = ["in part"] * (entry.shift is None) + [entry.verdict.status] * (entry.verdict.status != "ok")
    return f"{entry.volume_ml:.1f}" + f" ({', '.join(marks)})" * bool(marks)


def _dose_section(record: CourseRecord, on_plan: OnPlan) -> list[str]:
    if record.dose is None:
        return []
    target = record.dose.aligned_on
    set_up = f"The set-up is taken to be on bone{f', then shifted onto {target}' if target else ''}."
    summed = (
        f"The sum is on the plan's anatomy, and each of {', '.join(record.summed_days)} stands for an equal share of "
        "the fractions. It follows the automatic registration, not corrected contours."
    )
    titles = [f"{kind} {figure} (Gy)" for figure in ("mean", "D95", "D2") for kind in on_plan]
    rows = []
    for name in on_plan["planned"]:
        own = [histograms[name] for histograms in on_plan.values()]
        figures = [one.mean for one in own] + [one.dose_to(percent) for percent in (95, 2) for one in own]
        rows.append([name, *(f"{figure:.2f}" for figure in figures)])
    text = f"{NOT_RECALCULATED} {set_up} {summed * bool(record.summed_days)}"
    return [element("h2", "Dose"), element("p", text), table(["Structure", *titles], rows)]


def _structure_sections(record: CourseRecord, on_plan: OnPlan, folder: Path, remarks: list[str]) -> Iterator[str]:
    for number, (name, volume) in enumerate(_planned_volumes(record).items(), 1):
        entries = {day.id: day.entries.get(name) for day in record.days}
        histograms = {kind: own[name] for kind, own in on_plan.items() if name in own}
        if any(entry and (entry.shift or entry.histogram) for entry in entries.values()):
            with optional("The plots", remarks):
                plot_structure(volume, entries, histograms, folder / f"structure{number}.png")
                yield element("h2", name) + picture(f"structure{number}.png", f"Volume, shift and dose of {name}")


def _day_section(day: DayRecord, place: str) -> list[str]:
    parts = [element("h2", f"{day.id}{f' ({day.date})' * bool(day.date)}: {day.status}")]
    parts += [element("li", sentence) for sentence in day.verdict.reasons + day.verdict.remarks]
    if day.entries:
        parts += [picture(f"{place}/{OVERLAY_FILE}", day.id), f"<p>{link(f'{place}/{SLICES_FILE}', 'Every slice')}</p>"]
    return parts
