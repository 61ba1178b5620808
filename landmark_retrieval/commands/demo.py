"""`demo`: the whole job, on generated photos."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rich.text import Text

from landmark_retrieval import progress
from landmark_retrieval.config import Config, Runtime
from landmark_retrieval.files import PathLike, read_manifest, write_manifest
from landmark_retrieval.outputs import require_our_folder

_MANIFEST = "demo.json"
_TRAINING, _UNSEEN, _VIEWS = range(96), range(100, 140), 5


@dataclass(frozen=True)
class Demo:
    """The mAP on unseen synthetic buildings, from 0 to 100, before and after training."""

    before: float
    after: float
    report: Path

    def as_json(self) -> dict[str, Any]:
        return {"synthetic": True, "before": self.before, "after": self.after, "report": str(self.report)}

    def __rich__(self) -> Text:
        return Text(
            f"mAP on {len(_UNSEEN)} unseen synthetic buildings: {self.before:.1f} before training, "
            f"{self.after:.1f} after.\nOpen {self.report} to see queries and results."
        )


def demo(*, out: PathLike = "demo", config: Config | PathLike = "demo", runtime: Runtime = Runtime()) -> Demo:
    """Train, evaluate and report on generated façades.

    Args:
        out: The folder for the photos, the models and the report.
    """
    from landmark_retrieval.benchmarks.labelled_folder import PROTOCOL
    from landmark_retrieval.commands.init import init
    from landmark_retrieval.commands.train import train
    from landmark_retrieval.data.synthetic_facades import write_facades
    from landmark_retrieval.evaluation.evaluator import runs
    from landmark_retrieval.evaluation.options import EvaluationOptions
    from landmark_retrieval.evaluation.scorer import score
    from landmark_retrieval.report.demo_page import write_report

    out = Path(out)
    require_our_folder(out, _MANIFEST, "demo")
    if (out / _MANIFEST).exists():
        read_manifest(out / _MANIFEST, "demo", 1)
    write_manifest(out / _MANIFEST, "demo", 1, {})
    progress.say(f"Drawing {len(_TRAINING)} synthetic buildings to train on, and {len(_UNSEEN)} to score.")
    write_facades(training := out / "photos/training", _TRAINING, _VIEWS)
    write_facades(unseen := out / "photos/unseen", _UNSEEN, _VIEWS)
    start = init(training, out=out / "untrained", config=config, runtime=runtime).model
    trained = train(training, out=out / "trained", model=start, config=config, runtime=runtime).model
    before, after = (
        score(next(runs([PROTOCOL], unseen, EvaluationOptions(model=model, cache=out / "cache", runtime=runtime))))
        for model in (start, trained)
    )
    write_report(out / "report.html", before, after)
    return Demo(before.result.map, after.result.map, out / "report.html")
