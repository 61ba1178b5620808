"""The one reader of CSV files, and the guard on the cells that we write."""

import importlib.util
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Any, TextIO

from landmark_retrieval.errors import UserError

# A column's name in lower case, or several names for it in order of preference.
Column = str | tuple[str, ...]

_DELIMITERS = ",;\t"
_HEADER_WITHIN = 20  # lines: a spreadsheet may have a title above its header
_FIELD_LIMIT = 2**26  # one field of GLDv2's clean list holds every id of a class


def _own_csv_module() -> Any:
    """A second instance of the module behind `csv`. Each has its own field limit, so the host's stays as it is."""
    spec = importlib.util.find_spec("_csv")
    assert spec is not None and spec.loader is not None
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    module.field_size_limit(_FIELD_LIMIT)
    return module


_csv = _own_csv_module()


def read_table(
    path: Path, columns: Sequence[Column], *, may_be_blank: Collection[Column] = ()
) -> Iterator[tuple[int, list[str]]]:
    """Stream a CSV file as (line number, the stripped values of `columns`).

    The header is the first line that names all of `columns`, in any order, case and spacing; it sets the
    delimiter. Other columns, blank rows and repeats of the header are passed over.
    Values stay strings.
    """
    with _opened(path) as file:
        above, delimiter, cells = _find_header(path, file, columns)
        header = _plain(cells)
        places = [_place(path, header, column) for column in columns]
        titles = [cells[place].strip() for place in places]
        rows = _csv.reader(file, delimiter=delimiter, skipinitialspace=True, strict=True)
        end = above
        try:
            for row in rows:
                line, end = end + 1, above + rows.line_num
                if len(row) != len(header):
                    row = _fitted(row, len(header), f"{path}, line {line}")
                values = [row[place].strip() for place in places]
                if not all(values):
                    if not "".join(row).strip():
                        continue
                    for value, title, column in zip(values, titles, columns, strict=True):
                        if not value and column not in may_be_blank:
                            raise UserError(f"{path}, line {line}: no value for {title!r}. Add one or delete the row.")
                if values != titles:
                    yield line, values
        except _csv.Error as error:
            raise UserError(f"{path}, line {end + 1}: {error}. Check its quotation marks.") from error


def column_names(path: Path, columns: Sequence[Column]) -> list[str]:
    """All the names, in lower case, in the header that holds `columns`."""
    with _opened(path) as file:
        return _plain(_find_header(path, file, columns)[2])


def as_text(cell: str) -> str:
    """A cell to write. A spreadsheet would run one that starts like a formula."""
    return f"'{cell}" if cell.lstrip().startswith(("=", "+", "-", "@")) or cell[:1] in "\t\r" else cell


@contextmanager
def _opened(path: Path) -> Iterator[TextIO]:
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            yield file
    except UnicodeDecodeError as error:
        raise UserError(f"{path} is not UTF-8 text ({error.reason}). Save it as CSV UTF-8.") from error
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from error


def _find_header(path: Path, file: TextIO, columns: Sequence[Column]) -> tuple[int, str, list[str]]:
    """Read up to the header; return its line number, delimiter and cells."""
    first = ""
    for number, line in enumerate(islice(file, _HEADER_WITHIN), start=1):
        first = first or line.strip()
        for delimiter in _DELIMITERS:
            cells = next(_csv.reader([line], delimiter=delimiter, skipinitialspace=True))
            if all(set(_names(column)) & set(_plain(cells)) for column in columns):
                return number, delimiter, cells
    wanted = ",".join(_names(column)[0] for column in columns)
    found = f"it starts with {first[:80]!r}" if first else "it is empty"
    raise UserError(f"{path} needs a header line with the columns {wanted}, but {found}.")


def _plain(cells: list[str]) -> list[str]:
    return ["_".join(cell.casefold().replace("-", " ").split()) for cell in cells]


def _names(column: Column) -> tuple[str, ...]:
    return tuple(name.casefold() for name in ([column] if isinstance(column, str) else column))


def _place(path: Path, header: list[str], column: Column) -> int:
    name = next(name for name in _names(column) if name in header)
    if header.count(name) > 1:
        raise UserError(f"{path} has more than one column named {name!r}. Keep one.")
    return header.index(name)


def _fitted(row: list[str], width: int, where: str) -> list[str]:
    """Pad or trim a row to the header's width, as long as no value is lost."""
    if "".join(row[width:]).strip():
        raise UserError(
            f"{where}: {len(row)} values under {width} columns. "
            "Put quotation marks round a value that holds the delimiter."
        )
    return (row + [""] * width)[:width]
