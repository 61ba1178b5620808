"""`compare`: is the difference between two evaluations real?"""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rich.text import Text

from landmark_retrieval.commands.evaluate import Evaluation
from landmark_retrieval.evaluation.results import read_json, span
from landmark_retrieval.files import PathLike

if TYPE_CHECKING:
    from landmark_retrieval.evaluation.comparison import Difference

_FEWEST_LANDMARKS = 6  # with five, the smallest possible p-value is 2 / 32


@dataclass(frozen=True)
class Comparison:
    """A difference for each benchmark and setting. The first is that of the results' `map`."""

    differences: "list[Difference]"

    def as_json(self) -> dict[str, Any]:
        first, *others = map(asdict, self.differences)
        return {**first, "others": others}

    def __rich__(self) -> Text:
        return Text("\n\n").join(map(_shown, self.differences))


def compare(first: PathLike | Evaluation, second: PathLike | Evaluation) -> Comparison:
    """Say whether the difference between two evaluations is real, by pairing their queries.

    Args:
        first: A result that `evaluate --out` wrote: the baseline.
        second: Another, on the same benchmark and photos.
    """
    from landmark_retrieval.evaluation.comparison import differences

    one, other = (each.results if isinstance(each, Evaluation) else read_json(Path(each)) for each in (first, second))
    return Comparison(differences(one, other))


def _shown(found: "Difference") -> Text:
    if found.real:
        verdict = f"The difference is real: the {'second' if found.difference > 0 else 'first'} is better."
    elif found.landmarks < _FEWEST_LANDMARKS:
        verdict = f"Too few {found.groups} to tell: it takes {_FEWEST_LANDMARKS} or more."
    else:
        verdict = "The difference could be chance."
    return Text.assemble(
        (found.label + ("" if found.setting == "all" else f", {found.setting}"), "bold"),
        f": {found.metric} {found.first:.2f} to {found.second:.2f}, a difference of {found.difference:+.2f} "
        f"(95% interval {span(found.interval)}; p = {found.p_value:.2g} over {found.landmarks:,} {found.groups}).\n"
        f"The second is better on {found.better:,} of {found.queries:,} queries and worse on {found.worse:,}.\n",
        (verdict, "bold"),
    )
