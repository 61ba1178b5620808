"""What a search gives back, and how it prints. Nothing here imports torch."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Self

from rich.console import Group
from rich.table import Column, Table
from rich.text import Text

LIKELY = 0.5
"""A result with less confidence than this is more likely wrong than right."""


class _NameAndScore(NamedTuple):
    name: str
    score: float


class Match(_NameAndScore):
    """A result. It unpacks and compares as the pair `(name, score)`.

    Attributes:
        name: The photo's name in the store.
        score: The cosine of the two descriptors, or the re-ranker's score.
        confidence: From 0 to 1: the chance that it shows the same place or object as the query.
        cosine: With re-ranking, the cosine of the two descriptors.
        matches: Where local features were matched, how many of the matches were verified.
        box: Where the query lies in this photo, if those matches tell: x1, y1, x2, y2 in pixels.
    """

    confidence: float
    cosine: float | None
    matches: int | None
    box: tuple[float, float, float, float] | None

    def __new__(
        cls,
        name: str,
        score: float,
        confidence: float = 0.0,
        cosine: float | None = None,
        matches: int | None = None,
        box: tuple[float, float, float, float] | None = None,
    ) -> Self:
        match = super().__new__(cls, name, score)
        match.confidence, match.cosine, match.matches, match.box = confidence, cosine, matches, box
        return match

    def as_json(self) -> dict[str, Any]:
        """What is known of it."""
        return self._asdict() | {key: value for key, value in vars(self).items() if value is not None}

    def __repr__(self) -> str:
        return f"Match({', '.join(f'{key}={value!r}' for key, value in self.as_json().items())})"


_FORMATS = {"score": "{:.4f}", "confidence": "{:.2f}", "cosine": "{:.4f}", "matches": "{}"}
_FORMATS["box"] = "{0[0]:.0f} {0[1]:.0f} {0[2]:.0f} {0[3]:.0f}"


@dataclass(frozen=True)
class Found:
    """For each of `queries`, its matches of at least `min_confidence`, best first."""

    queries: list[str]
    results: list[list[Match]]
    min_confidence: float = 0.0

    def as_json(self) -> dict[str, Any]:
        return {"queries": self.queries, "results": [[match.as_json() for match in each] for each in self.results]}

    def __rich__(self) -> Group:
        results = self.as_json()["results"]
        shown = [key for key in _FORMATS if any(key in match for matches in results for match in matches)]
        figures = (Column(key.title(), justify="right") for key in ("rank", *shown))
        table = Table(Column("Query", overflow="fold"), *figures, box=None, pad_edge=False)
        table.add_column("Photo", overflow="fold")
        unmatched = []
        for query, matches in zip(self.queries, results, strict=True):
            for rank, match in enumerate(matches, 1):
                cells = (_FORMATS[key].format(match[key]) if key in match else "" for key in shown)
                table.add_row(printable(query if rank == 1 else ""), str(rank), *cells, printable(match["name"]))
            if not matches:
                unmatched.append(
                    printable(f"Nothing matches {query} with a confidence of {self.min_confidence:g} or more.")
                )
        return Group(*[table] * bool(shown), *unmatched)


def printable(text: str) -> Text:
    """Text with its control characters, which a terminal would obey, spelt out."""
    return Text("".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text))
