"""A whole run: the start or the checkpoint, the loop, then what is fitted to the final weights."""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import asdict
from pathlib import Path

from landmark_retrieval import distributed, progress
from landmark_retrieval.config import Config, ModelConfig, Runtime
from landmark_retrieval.data.labelled import LabelledSet
from landmark_retrieval.errors import UserError
from landmark_retrieval.inference.precisions import true_float32
from landmark_retrieval.models.model import Model
from landmark_retrieval.models.whitening import whitened_dim
from landmark_retrieval.training import initialisation
from landmark_retrieval.training.checkpoint import read_checkpoint
from landmark_retrieval.training.run_folder import RunFolder, flat_settings
from landmark_retrieval.training.trainer import Trainer


def train_model(
    data: LabelledSet, start: Model | None, config: Config, runtime: Runtime, folder: RunFolder
) -> tuple[Model, dict[str, list[list[int]]]]:
    """The trained model, and a few of the last triplets of each kind."""
    sample = initialisation.sample_photos(len(data), data.path, config)
    trainer = _trainer(data, start, sample, config, runtime, folder)
    if config.validation.classes and not len(trainer.pools.held_out):
        progress.say("There are too few classes to hold any out: training on all, without validation.")
    elif config.validation.classes:
        progress.say(f"Holding out {len(trainer.pools.held_out):,} of {len(data.classes):,} classes for validation.")
    with true_float32() if runtime.precision == "float32" else nullcontext():
        trainer.run()
    model, at = trainer.model.requires_grad_(), trainer.at
    if at.step < config.train.steps:
        progress.say(f"Stopping at step {at.step:,}: the pools give no more triplets.")
    model.history["train"] = {
        "settings": flat_settings(config),
        "excluded": list(data.excluded),
        "overlap_removed": data.overlap_removed and _is_clear_of_overlap(model),
        "held_out": [data.classes[label] for label in trainer.pools.held_out],
        "steps": at.step,
        "kept_step": at.step if at.kept is None else at.kept,
        "earlier": model.history.get("train"),
    }
    initialisation.calibrate(model, sample)
    initialisation.fit_postprocessing(model, sample, config, runtime)
    return model, at.examples


def _trainer(
    data: LabelledSet,
    start: Model | None,
    sample: Sequence[Path],
    config: Config,
    runtime: Runtime,
    folder: RunFolder,
) -> Trainer:
    resumed = distributed.gather(folder.checkpoint.exists())
    if any(resumed) != all(resumed):
        raise UserError(f"Only some processes see {folder.checkpoint}. Put --out on a disk that all nodes share.")
    if not any(resumed):
        model = initialisation.start_model(sample, config, runtime) if start is None else _prepared(start, config)
        whitened_dim(config.whitening, len(sample[: config.whitening.photos]), model.head.dim)  # fail early
        return Trainer(model, data, sample, config, runtime, folder)
    tensors, values = read_checkpoint(folder.checkpoint)
    state = {name.removeprefix("model."): each for name, each in tensors.items() if name.startswith("model.")}
    model = Model.from_description(values, state)
    trainer = Trainer(model, data, sample, config, runtime, folder)
    trainer.load_state_dict(tensors, values)
    progress.say(f"Going on from step {trainer.at.step:,}.")
    return trainer


def _prepared(model: Model, config: Config) -> Model:
    """An existing model as the start. It keeps its architecture and its image settings, whatever the recipe's."""
    own, asked = (asdict(model.config) | asdict(model.image)), (asdict(config.model) | asdict(config.image))
    if clashes := [name for name, usual in asdict(ModelConfig()).items() if asked[name] not in (usual, own[name])]:
        raise UserError(f"--model is another architecture than the settings ask for, in its {', '.join(clashes)}.")
    if kept := [f"{name} {value} (not {asked[name]})" for name, value in own.items() if value != asked[name]]:
        progress.say(f"--model keeps its own {', '.join(kept)}.")
    if model.whitening is not None:
        progress.say("Dropping the whitening of --model: it would not fit the new weights.")
    model.upright = model.whitening = None
    return model


def _is_clear_of_overlap(model: Model) -> bool:
    """Whether any training before this run also left the benchmarks' landmarks out."""
    return model.history.get("train", {}).get("overlap_removed", True)
