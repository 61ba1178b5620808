"""Numbers as spreadsheets and people write them: 700576.1, 700,576.1, 700.576,1 or 51° 30' 26" N."""

import math
import re
from collections.abc import Callable, Sequence
from contextlib import suppress

import numpy as np

from landmark_retrieval.errors import UserError

_MISSING = {"", "-", "na", "n/a", "#n/a", "nan", "none", "null", "unknown"}
_PLAIN = str.maketrans({"−": "-", "'": None, "\u2019": None, " ": None, "\xa0": None, "\u202f": None})
_WITH_POINT = re.compile(r"[-+]?(?:[1-9][0-9]{0,2}(?:,[0-9]{3})+|[0-9]*)(?:\.[0-9]*)?(?:[eE][-+]?[0-9]+)?")
_SWAP_MARKS = str.maketrans(",.", ".,")
_PART = r"[0-9]+(?:\.[0-9]+)?"
_ANGLE = re.compile(
    rf"(?P<before>[-+NSEW]?)\s*(?P<degrees>{_PART})\s*(?:°|º|DEG)?"
    rf"(?:(?<![0-9])\s*(?P<minutes>{_PART})\s*['′\u2019]?(?:(?<![0-9])\s*(?P<seconds>{_PART})\s*(?:\"|″|”|'')?)?)?"
    r"\s*(?P<after>[NSEW]?)"
)

Where = Callable[[int], str]
"""From a cell's index to its file and line."""


def read_numbers(cells: Sequence[str], where: Where) -> np.ndarray:
    """NaN for a cell that is blank or says so. All the cells share one decimal mark."""
    with suppress(ValueError):
        return np.array([cell or "nan" for cell in cells], float)
    plain = ["" if cell.casefold() in _MISSING else cell.translate(_PLAIN).removesuffix("m") for cell in cells]
    with_point = [_number(cell) for cell in plain]
    with_comma = [_number(cell.translate(_SWAP_MARKS)) for cell in plain]
    fitting = [np.array(numbers) for numbers in (with_point, with_comma) if None not in numbers]
    if not fitting:
        index = min(with_point, with_comma, key=lambda numbers: numbers.count(None)).index(None)
        raise UserError(f"{where(index)}: {cells[index]!r} is not a number like the others. Mend it or leave it blank.")
    if len(fitting) > 1 and (index := next((at for at, cell in enumerate(plain) if "," in cell), -1)) >= 0:
        raise UserError(
            f"{where(index)}: the comma in {cells[index]!r} could mark decimals or thousands. "
            "Save the numbers with a decimal point, and nothing between the thousands."
        )
    return fitting[0]


def _number(cell: str) -> float | None:
    with suppress(ValueError):
        return float(cell.replace(",", "") or "nan") if _WITH_POINT.fullmatch(cell) else None
    return None


def read_degrees(cells: Sequence[str], sides: str, where: Where) -> np.ndarray:
    """Signed degrees, or NaN. `sides` is NS or EW."""
    with suppress(ValueError):
        return np.array([cell or "nan" for cell in cells], float)
    angles = [_angle(cell, sides) for cell in cells]
    if None in angles:
        index, example = angles.index(None), f"-12.5 or 12° 30' 0\" {sides[1]}"
        raise UserError(f"{where(index)}: {cells[index]!r} is not an angle like {example}. Mend it or leave it blank.")
    return np.array(angles)


def _angle(cell: str, sides: str) -> float | None:
    if cell.casefold() in _MISSING:
        return math.nan
    plain = cell.upper().replace(",", ".").replace("−", "-")
    with suppress(ValueError):
        return float(plain)
    if not (match := _ANGLE.fullmatch(plain)) or (side := match["before"] + match["after"]) not in ("", *"+-", *sides):
        return None
    degrees, minutes, seconds = (float(match[part] or 0) for part in ("degrees", "minutes", "seconds"))
    sign = -1 if side in ("-", sides[1]) else 1
    return sign * (degrees + minutes / 60 + seconds / 3600) if max(minutes, seconds) <= 60 else None
