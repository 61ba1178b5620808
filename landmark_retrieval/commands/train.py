"""`train`: a model from photos with classes or positions."""

from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from rich.text import Text

from landmark_retrieval import distributed
from landmark_retrieval.config import Config, ModelConfig, Runtime, recipe
from landmark_retrieval.errors import UserError
from landmark_retrieval.files import PathLike
from landmark_retrieval.models.model_sources import ModelSource, own_model, resolve_together


@dataclass(frozen=True)
class Trained:
    """A finished run.

    Attributes:
        kept_step: The step whose weights the model has.
        measure: What validation scores: mAP on held-out classes, or Recall@1 in held-out areas.
        validation: That score, from 0 to 100, by step.
        losses: Each step's loss; None where the step was skipped.
    """

    model: Path
    report: Path
    steps: int
    kept_step: int
    measure: str
    validation: dict[int, float]
    losses: list[float | None] = field(repr=False)

    def as_json(self) -> dict[str, Any]:
        return vars(self) | {"model": str(self.model), "report": str(self.report)}

    def __rich__(self) -> Text:
        lines = [f"Trained for {self.steps:,} steps. The model is in {self.model}."]
        if self.kept_step in self.validation and 0 in self.validation:
            before, after = self.validation[0], self.validation[self.kept_step]
            noise = " The drop is within the noise of the held-out photos." if after < before else ""
            lines.append(f"Validation {self.measure}: {before:.2f} at the start, {after:.2f} as kept.{noise}")
        if self.kept_step == 0:
            lines.append("Training made validation worse, so the model has its STARTING weights. Try lower rates.")
        elif self.kept_step < self.steps:
            lines.append(f"It has the weights of step {self.kept_step:,}: later ones validated worse.")
        return Text("\n".join([*lines, f"Report: {self.report}"]))


@distributed.failing_together()
def train(
    data: PathLike,
    *,
    out: PathLike,
    model: ModelSource | None = None,
    exclude: PathLike | None = None,
    clean: bool = True,
    config: Config | PathLike = "paper",
    runtime: Runtime = Runtime(),
) -> Trained:
    """Train a model on photos with classes, or with positions.

    The same command goes on from where it was stopped. Under torchrun, the processes share the work.

    Args:
        data: A folder per class, a CSV file of path and label, or a Google Landmarks v2 root. Or positions: a CSV
            file of path and position, or a folder of photos with GPS or named @easting@northing@….jpg.
        out: The model folder to write. It also takes the checkpoint, the logs and a report.
        model: Fine-tune this model, which keeps its architecture and image settings: a folder, a store, a
            published model's name, hf-hub:owner/name, or your own network as my_nets.py:name.
        exclude: A text file of classes to leave out, one a line.
        clean: For Google Landmarks v2, take the clean list and not the full one.
    """
    config = recipe(config)

    from torch.jit import ScriptModule

    from landmark_retrieval.inference.host import own_modes
    from landmark_retrieval.models.backbones.foreign import ForeignBackbone, built_from
    from landmark_retrieval.models.model_folder import save
    from landmark_retrieval.report.training_page import write_report
    from landmark_retrieval.training.event_log import read_events
    from landmark_retrieval.training.run_folder import RunFolder
    from landmark_retrieval.training.training_data import read_training_data
    from landmark_retrieval.training.training_run import create_pools, train_model
    from landmark_retrieval.training.validation import MEASURES

    folder = RunFolder(Path(out))
    photos = read_training_data(
        Path(data),
        config.train,
        clean=clean,
        exclude=None if exclude is None else Path(exclude),
        far=config.mining.far,
    )
    pools = create_pools(photos, config, folder)
    start, code = None if model is None else own_model(resolve_together(model)), ExitStack()
    if start is not None and isinstance(start.backbone, ForeignBackbone):
        if any(isinstance(layer, ScriptModule) for layer in start.modules()):
            raise UserError("A TorchScript network cannot be fine-tuned. Give the nn.Module that it was made from.")
        # A checkpoint has the network's weights but not its code, which may not be safe to train in half precision.
        code.enter_context(built_from(start.backbone.network))
        runtime = runtime.preferring("float32")
        config = replace(config, model=start.config) if config.model == ModelConfig() else config
    with code, own_modes(), folder.claimed(config, photos, start):
        if distributed.on_first(folder.history):
            folder.checked_ledger(pools.data)
        else:
            trained, examples = train_model(pools, start, config, runtime, folder)
            if distributed.is_first():
                write_report(folder.report, read_events(folder.log), trained.history["train"], pools, examples)
                save(trained, folder.path)  # last, for it marks the run as finished
    history, events = distributed.gather((folder.history(), read_events(folder.log)))[0]
    assert history is not None
    validation = {event["step"]: event[pools.measure] for event in events if pools.measure in event}
    losses = [loss for event in events for loss in event.get("losses", [])]
    measure = MEASURES[pools.measure]
    return Trained(folder.path, folder.report, history["steps"], history["kept_step"], measure, validation, losses)
