"""A CSV file of path and position."""

import re
from pathlib import Path

import numpy as np

from landmark_retrieval.data.coordinates import Coordinates, Kind
from landmark_retrieval.data.csv_files import column_names, read_table
from landmark_retrieval.data.csv_numbers import read_degrees, read_numbers
from landmark_retrieval.data.photo_tables import PATH_COLUMN, path_speller
from landmark_retrieval.errors import UserError

_DEGREES, _METRES = r"(_?[(\[]?(deg|degrees|dd|°|wgs_?84)[)\]]?)?", r"(_?[(\[]?(m|metres|meters)[)\]]?)?"
_TITLES = {
    "latitude": rf"(gps_?)?lat(itude)?{_DEGREES}",
    "longitude": rf"(gps_?)?(lon|lng|long|longitude){_DEGREES}",
    "easting": rf"(utm_?)?(east|easting|e|x){_METRES}",
    "northing": rf"(utm_?)?(north|northing|n|y){_METRES}",
    "zone": r"(utm_?)?zone(_?number)?",
    "letter": r"(utm_?)?(zone_?letter|band|hemisphere)",
    "frame": r"frame(_?(number|num|no|id|index|idx))?",
    "route": r"route",
    "sequence": r"(sequence|seq|video)(_?(id|key|name))?",
}
# In order of preference. Eastings without a zone come after degrees, since they may span several zones.
_LAYOUTS: list[tuple[Kind, list[str]]] = [
    ("metres", ["easting", "northing", "zone", "letter"]),
    ("metres", ["easting", "northing", "zone"]),
    ("degrees", ["latitude", "longitude"]),
    ("metres", ["easting", "northing"]),
    ("frames", ["frame", "route"]),
    ("frames", ["frame", "sequence"]),
    ("frames", ["frame"]),
]


def position_columns(table: Path) -> tuple[Kind, dict[str, str]] | None:
    """The kind of position that a table has, if any, and the titles of the columns that give it."""
    header = sorted(column_names(table, [PATH_COLUMN]), key=len)  # so that easting goes before x
    titles = {role: title for title in header for role, pattern in _TITLES.items() if re.fullmatch(pattern, title)}
    fitting = ((kind, roles) for kind, roles in _LAYOUTS if titles.keys() >= set(roles))
    return next(((kind, {role: titles[role] for role in roles}) for kind, roles in fitting), None)


def read_position_table(table: Path) -> Coordinates:
    """Its photos in the order of its rows. A row that is repeated counts once."""
    if not (found := position_columns(table)):
        raise UserError(
            f"{table} needs the columns latitude and longitude, easting and northing, or frame; or, for classes, "
            f"label. It has {', '.join(column_names(table, [PATH_COLUMN]))}."
        )
    kind, titles = found
    spelt = path_speller(table)
    rows: dict[str, list[str]] = {}
    lines = []
    for line, (path, *cells) in read_table(table, [PATH_COLUMN, *titles.values()], may_be_blank=titles.values()):
        if (above := rows.setdefault(spelt(path), cells)) is cells:
            lines.append(line)
        elif above != cells:
            raise UserError(f"{table}, line {line}: {path!r} has another position above. Keep one.")
    if not rows:
        raise UserError(f"{table} lists no photos.")

    def where(index: int) -> str:
        return f"{table}, line {lines[index % len(lines)]}"

    columns = {role: [cells[place] for cells in rows.values()] for place, role in enumerate(titles)}
    if len(set(columns.get("sequence", ()))) > 1:
        raise UserError(
            f"{table} has frames of several sequences. If each shows other places, rename the column "
            f"{titles['sequence']} to route. If the same frame number is the same place in all, delete that column."
        )
    if kind == "degrees":
        values = [read_degrees(columns["latitude"], "NS", where), read_degrees(columns["longitude"], "EW", where)]
    elif kind == "metres":
        values = np.split(read_numbers(columns["easting"] + columns["northing"], where), 2)
    else:
        values = [read_numbers(columns["frame"], where), np.zeros(len(rows))]
        if (fractional := np.abs(np.modf(values[0])[0]) > 0).any():
            index = int(fractional.argmax())
            raise UserError(f"{where(index)}: the frame {columns['frame'][index]!r} must be a whole number, like 1200.")
    blank = [""] * len(rows)
    zones = np.strings.add(columns.get("zone") or columns.get("route", blank), columns.get("letter", blank))
    return Coordinates(table, table.parent, list(rows), kind, np.stack(values, axis=1), zones)
