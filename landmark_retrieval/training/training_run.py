"""A whole run: the start or the checkpoint, the forecast, the loop, then what is fitted to the final weights."""

from contextlib import nullcontext
from dataclasses import asdict, replace
from typing import Any

import numpy as np

from landmark_retrieval import distributed, progress
from landmark_retrieval.config import Config, ModelConfig, Runtime
from landmark_retrieval.data.labelled import LabelledSet
from landmark_retrieval.errors import UserError
from landmark_retrieval.inference.devices import find_device
from landmark_retrieval.inference.precisions import true_float32
from landmark_retrieval.models.heads.head import Head
from landmark_retrieval.models.model import Model
from landmark_retrieval.models.provenance import pack_hashes
from landmark_retrieval.models.whitening import whitened_dim
from landmark_retrieval.training import initialisation
from landmark_retrieval.training.checkpoint import Checkpoint, read_checkpoint
from landmark_retrieval.training.forecast import Forecast, announcement
from landmark_retrieval.training.losses import compares_photos, create_loss
from landmark_retrieval.training.place_pools import PlacePools
from landmark_retrieval.training.pools import ClassPools, Pools
from landmark_retrieval.training.rehearsal import RehearsingPools
from landmark_retrieval.training.run_folder import RunFolder, flat_settings
from landmark_retrieval.training.seeds import seeded
from landmark_retrieval.training.speed_trial import measure_speeds
from landmark_retrieval.training.trainer import Trainer
from landmark_retrieval.training.training_data import TrainingSet

_ALWAYS_HASHED = 4096  # photos spread over the data, whether or not a pool draws them


def create_pools(data: TrainingSet, config: Config, folder: RunFolder) -> Pools:
    pools = ClassPools(data, config) if isinstance(data, LabelledSet) else PlacePools(data, config)
    return RehearsingPools(pools, config, folder.close_ups) if config.mining.close_ups else pools


def train_model(
    pools: Pools, start: Model | None, config: Config, runtime: Runtime, folder: RunFolder
) -> tuple[Model, dict[str, list[list[int]]]]:
    """The trained model, and a few of the last triplets of each kind."""
    distributed.on_first(pools.prepare)
    data = pools.data
    sampled = initialisation.sample_photos(pools.given, int, config)
    sample, checkpoint = [data.path(photo) for photo in sampled], _checkpoint(folder)
    with seeded(config.seed), true_float32() if runtime.precision == "float32" else nullcontext():
        model = _restored(checkpoint) if checkpoint else _prepared(start, config) if start else None
        is_new, model = model is None, model or initialisation.new_model(config)
        step = checkpoint.values["position"]["step"] if checkpoint else 0
        forecast = _look_ahead(model, is_new, pools, len(sample), step, config, runtime)
        if is_new:
            initialisation.start_model(model, sample, config, runtime)
        trainer = Trainer(model, pools, sample, config, runtime, folder)
        if checkpoint:
            trainer.load_state_dict(*checkpoint)
            progress.say(f"Going on from step {step:,}.")
        del checkpoint
        spread = np.linspace(0, len(data) - 1, _ALWAYS_HASHED).round().astype(int)
        trainer.ledger.enter(np.concatenate([spread, sampled, pools.validation]))
        trainer.run(forecast)
    if trainer.state.step < config.train.steps:
        progress.say(f"Stopping at step {trainer.state.step:,}: the pools give no more triplets.")
    model.requires_grad_().history["train"] = _history(trainer, from_model=start is not None)
    initialisation.calibrate(model, sample)
    initialisation.fit_postprocessing(model, sample, config, runtime)
    return model, trainer.state.examples


def _look_ahead(
    model: Model, is_new: bool, pools: Pools, sampled: int, step: int, config: Config, runtime: Runtime
) -> Forecast:
    """Before any long work: refuse what cannot be trained, and say what the run holds out and will take."""
    device = find_device(runtime.device)
    if model.backbone.only_size and config.train.size not in (None, *model.image.sizes):
        raise UserError(f"{model.config.backbone} takes photos of one size. Set train.size to {model.image.sizes[0]}.")
    before = min(sampled, config.init.photos) if is_new and type(model.head).start is not Head.start else 0
    whitened = min(sampled, config.whitening.photos)
    after = whitened if whitened_dim(config.whitening, whitened, model.head.dim, pools.classes is None) else 0
    loss = create_loss(config, pools.classes, model.head.dim, device)
    if compares_photos(loss) or pools.classes is None:
        pools.require_pairs()
    progress.say(pools.summary())
    forecast = Forecast(measure_speeds(model, pools, config, runtime), config, pools, before, after)
    progress.say(announcement(forecast.expected(step), str(device)))
    return forecast


def _history(trainer: Trainer, from_model: bool) -> dict[str, Any]:
    """What the model records of this run. Its settings are those in force, whatever the recipe said."""
    model, pools, state, record = trainer.model, trainer.pools, trainer.state, trainer.pools.record()
    settings = flat_settings(replace(trainer.config, model=model.config, image=model.image))
    entries, earlier = trainer.ledger.entries, model.history.get("train")
    return {
        "settings": {name: value for name, value in settings.items() if not (from_model and name.startswith("init."))},
        **record,
        "overlap_removed": record["overlap_removed"] and (earlier or {}).get("overlap_removed", True),
        "photo_hashes": pack_hashes(entries["hash"][np.isin(entries["photo"], pools.training_photos)]),
        "steps": state.step,
        "kept_step": state.step if state.kept is None else state.kept,
        "earlier": earlier,
    }


def _checkpoint(folder: RunFolder) -> Checkpoint | None:
    seen = distributed.gather(folder.checkpoint.exists())
    if any(seen) != all(seen):
        raise UserError(f"Only some processes see {folder.checkpoint}. Put --out on a disk that all nodes share.")
    return read_checkpoint(folder.checkpoint) if all(seen) else None


def _restored(checkpoint: Checkpoint) -> Model:
    tensors, values = checkpoint
    state = {name.removeprefix("model."): each for name, each in tensors.items() if name.startswith("model.")}
    return Model.from_description(values, state)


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
