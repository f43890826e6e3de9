"""A course in a model file."""

from collections.abc import Mapping, Sequence
from typing import Any, cast, get_args

import numpy as np

from priorseg.core.errors import one_of
from priorseg.core.grid import Grid
from priorseg.core.image import Image, Kind
from priorseg.core.structures import Structure, Structures
from priorseg.core.types import Array
from priorseg.course.learning import LearnedDay
from priorseg.course.organs import PlannedOrgan
from priorseg.course.packing import PackedScan
from priorseg.course.plan import Plan
from priorseg.course.roles import Role
from priorseg.io.modelfile import StoredModel, prefixed, section
from priorseg.organ.model import OrganModel

Metadata = dict[str, Any]
Arrays = dict[str, Array]
Organs = dict[str, PlannedOrgan]


def stored(first: Plan, now: Plan, days: Sequence[LearnedDay], before_last: Organs | None) -> tuple[Metadata, Arrays]:
    arrays: Arrays = {}

    def put(prefix: str, part: tuple[Any, Arrays]) -> Any:
        arrays.update(prefixed(prefix, part[1]))
        return part[0]

    metadata = {
        "overview": put("overview", _image(first.overview)),
        "structures": put("structures", _structures(first.structures)),
        "roles": first.roles,
        "organs": [put(f"organs/{n}", _organ(organ)) for n, organ in enumerate(first.organs.values())],
        "learned_organs": [put(f"learned/{n}", _organ(organ)) for n, organ in enumerate(now.organs.values()) if days],
        "earlier_organs": [put(f"earlier/{n}", _organ(organ)) for n, organ in enumerate((before_last or {}).values())],
        "days": [],
    }
    for n, day in enumerate(days):
        arrays |= {
            f"days/{n}/changes/{k}": np.diff(flat, prepend=0).astype(np.int32)
            for k, flat in enumerate(day.changes.values())
        }
        entry = {
            "id": day.id,
            "checksum": day.checksum,
            "organs": put(f"days/{n}/organs", _structures(day.organs)),
            "detail": day.detail and put(f"days/{n}/detail", _packed(day.detail)),
            "changes": list(day.changes),
        }
        metadata["days"].append(entry)
    return metadata, arrays


def restored(metadata: Metadata, arrays: Arrays) -> tuple[Plan, tuple[LearnedDay, ...], Organs, Organs | None]:
    """The plan as it was drawn, the learned days, and the organs as they are and as they were before the last."""

    def organs(prefix: str, entries: Sequence[Metadata]) -> Organs:
        parts = ((entry, section(f"{prefix}/{n}", arrays)) for n, entry in enumerate(entries))
        return {
            entry["name"]: PlannedOrgan(OrganModel.from_stored(StoredModel("organ", entry, own)), own["centre"])
            for entry, own in parts
        }

    structures = _read_structures(metadata["structures"], section("structures", arrays))
    first = Plan(
        _read_image(metadata["overview"], section("overview", arrays)),
        structures,
        {
            one.name: cast(Role, one_of(metadata["roles"][one.name], get_args(Role.__value__), "role"))
            for one in structures
        },
        organs("organs", metadata["organs"]),
    )
    days = tuple(
        LearnedDay(
            str(entry["id"]),
            int(entry["checksum"]),
            _read_structures(entry["organs"], section(f"days/{n}/organs", arrays)),
            entry["detail"] and _read_packed(entry["detail"], section(f"days/{n}/detail", arrays)),
            {
                name: np.cumsum(arrays[f"days/{n}/changes/{k}"], dtype=np.int32)
                for k, name in enumerate(entry["changes"])
            },
        )
        for n, entry in enumerate(metadata["days"])
    )
    now = organs("learned", metadata["learned_organs"]) or first.organs
    return first, days, now, organs("earlier", metadata["earlier_organs"]) or None


def _organ(organ: PlannedOrgan) -> tuple[Metadata, Arrays]:
    model = organ.model.to_stored()
    return model.metadata, model.arrays | {"centre": organ.centre}


def _image(image: Image) -> tuple[str, Arrays]:
    return image.kind, {"values": image.values, "grid": image.grid.to_array()}


def _read_image(kind: Kind, arrays: Mapping[str, Array]) -> Image:
    grid = Grid.from_array(arrays["grid"])
    return Image(
        arrays["values"].reshape(1, *grid.shape), grid, None, one_of(kind, get_args(Kind.__value__), "kind of scan")
    )


def _packed(scan: PackedScan) -> tuple[str, Arrays]:
    return scan.kind, {"content": scan.content, "grid": scan.grid.to_array()}


def _read_packed(kind: Kind, arrays: Mapping[str, Array]) -> PackedScan:
    return PackedScan(
        arrays["content"], Grid.from_array(arrays["grid"]), one_of(kind, get_args(Kind.__value__), "kind of scan")
    )


def _structures(structures: Structures) -> tuple[list[Metadata], Arrays]:
    entries = [
        {
            "name": one.name,
            "value": one.value,
            "box": [[int(side.start), int(side.stop)] for side in one.box],
            "colour": one.colour,
            "type": one.type,
            "terminology": one.terminology,
        }
        for one in structures
    ]
    arrays = {str(n): np.packbits(one.inside) for n, one in enumerate(structures)}
    return entries, arrays | {"grid": structures.grid.to_array()}


def _read_structures(entries: Sequence[Metadata], arrays: Mapping[str, Array]) -> Structures:
    members = []
    for n, entry in enumerate(entries):
        shape = [stop - start for start, stop in entry["box"]]
        inside = np.unpackbits(arrays[str(n)])[: np.prod(shape)].reshape(shape).view(bool)
        box = tuple(slice(*side) for side in entry["box"])
        colour = entry["colour"] and tuple(entry["colour"])
        members.append(
            Structure(entry["name"], entry["value"], box, inside, colour, entry["type"], entry["terminology"])
        )
    return Structures(Grid.from_array(arrays["grid"]), tuple(members))
