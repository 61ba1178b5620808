"""The training loop: rounds of mining and steps, with a state that can be saved between any two steps."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import asdict
from pathlib import Path
from statistics import fmean
from typing import Any

import torch
from torch import Tensor

from landmark_retrieval import distributed, progress
from landmark_retrieval.config import Config, Runtime
from landmark_retrieval.errors import UserError
from landmark_retrieval.inference.devices import place, upload
from landmark_retrieval.models.model import Model
from landmark_retrieval.training.blend import Blend
from landmark_retrieval.training.checkpoint import write_checkpoint
from landmark_retrieval.training.event_log import Event, event_log
from landmark_retrieval.training.forecast import Forecast
from landmark_retrieval.training.initialisation import calibrate
from landmark_retrieval.training.loader import TrainingLoader
from landmark_retrieval.training.losses import create_loss
from landmark_retrieval.training.optimiser_step import OptimiserStep
from landmark_retrieval.training.pools import Pools
from landmark_retrieval.training.rounds import RoundPlan, plan_round
from landmark_retrieval.training.run_folder import RunFolder
from landmark_retrieval.training.signals import Signals
from landmark_retrieval.training.train_state import TrainState
from landmark_retrieval.training.validation import holds_up, validation_scores

_PATIENCE = 10  # rounds in a row without an update
_RANGES_EVERY = 25  # steps; the int8 ranges have room for that much drift


class Trainer:
    """Trains `model` in place. `sample` is the photos for its int8 ranges."""

    def __init__(
        self,
        model: Model,
        pools: Pools,
        sample: Sequence[Path],
        config: Config,
        runtime: Runtime,
        folder: RunFolder,
    ) -> None:
        self.model, self.sample, self.config, self.folder = model, sample, config, folder
        place(model, runtime)
        self.pools, self.signals = pools, Signals()
        self.loader = TrainingLoader(model, pools.data, config, runtime, folder.cache, self.signals)
        loss = create_loss(config, pools.classes, model.head.dim, model.device)
        self.optimiser_step = OptimiserStep(model, loss, config.train, runtime, self.loader.side, config.seed)
        self.blend = Blend(model, config.train.blend)
        self.ledger = folder.checked_ledger(pools.data)
        self.state = TrainState()
        self._kept: dict[str, Tensor] = {}
        self._losses: list[Tensor] = []  # still on the device
        self._saved = time.monotonic()

    def run(self, forecast: Forecast) -> None:
        """Train to the last step, and leave the kept weights in the model."""
        state, steps = self.state, self.config.train.steps
        first, began = state.step, time.perf_counter()
        with event_log(self.folder, state.events, steps) as record, self.signals.deferred():
            try:
                while state.plan or (state.step < steps and state.idle < _PATIENCE):
                    self._validate(record, self.config.validation.every)
                    event = self.train_round()
                    record(event | {"seconds_left": forecast.revised(first, state.step, time.perf_counter() - began)})
                    state.events += 1
                self._validate(record, every=1)
                self.save()
                self.signals.check()
            except (KeyboardInterrupt, SystemExit):
                self.save()
                progress.say(f"Saved at step {state.step:,}.")
                distributed.barrier()
                raise
        if self._kept:
            self.model.load_state_dict(self._kept)
        else:
            self.blend.apply()

    def train_round(self) -> Event:
        """Mine a pool unless one is in progress, train on it, and return the round's event."""
        state, began, photos = self.state, time.perf_counter(), 0
        if state.plan is None:
            self.loader.refresh()
            self.ledger.enter(self.pools.draw(state.round))
            state.plan = plan_round(self.loader, self.pools, self.config, state.round)
            del state.plan.steps[self.config.train.steps - state.step :]
            photos += state.plan.facts["described"]
        plan, steps = state.plan, state.plan.steps[len(state.losses) :]
        with progress.bar("Training", len(steps)) as advance:
            for step, (inputs, intact) in zip(steps, self.loader.batches(steps, state.step), strict=True):
                labels = upload([torch.from_numpy(self.pools.labels(step, state.round))], self.model.device)[0]
                self._losses.append(self.optimiser_step.step(state.step, inputs, labels, intact))
                state.step, photos = state.step + 1, photos + len(step)
                advance(1)
                self._save_if_due()
        event = self._end_round(plan)
        return event | {"photos_per_second": photos / (time.perf_counter() - began)}

    def _end_round(self, plan: RoundPlan) -> Event:
        state = self.state
        self._fetch_losses()
        losses, finite = state.losses, [loss for loss in state.losses if loss is not None]
        if not losses:
            progress.say("This pool gave no triplet.")
        elif len(finite) < len(losses):
            progress.say(f"Skipped {len(losses) - len(finite)} steps whose loss or gradient was not finite.")
        # Without triplets, a run that has learned something may end early. It may not end on bad steps.
        given_up = state.idle + 1 == _PATIENCE or (state.step == self.config.train.steps and state.idle == state.round)
        if not finite and given_up and (losses or state.idle == state.round):
            raise UserError(_NOT_FINITE if state.step else _NO_TRIPLETS)
        if self.loader.describer.precision == "int8" and state.step % _RANGES_EVERY < len(losses):
            calibrate(self.model, self.sample)
        event = {"step": state.step, "round": state.round, "loss": fmean(finite) if finite else None}
        state.round, state.plan, state.losses, state.idle = state.round + 1, None, [], 0 if finite else state.idle + 1
        state.examples |= plan.examples
        return event | plan.facts | {"losses": losses}

    def _validate(self, record: Callable[[Event], None], every: int) -> None:
        """Between rounds, once a multiple of `every` steps is passed, score the blend and keep it if it holds up."""
        state = self.state
        done = state.validated is not None and state.validated // every == state.step // every
        if state.plan or done or not len(self.pools.validation):
            return
        with self.blend.applied():
            self.loader.refresh()
            scores = validation_scores(self.loader, self.pools)
            if state.peak is None or holds_up(scores, state.peak):
                self._kept = {name: tensor.to("cpu", copy=True) for name, tensor in self.model.state_dict().items()}
                state.kept, state.peak = state.step, max(scores, state.peak or scores, key=fmean)
        record({"step": state.step, self.pools.measure: 100 * fmean(scores)})
        state.validated, state.events = state.step, state.events + 1

    def _fetch_losses(self) -> None:
        values = torch.stack(self._losses).tolist() if self._losses else []
        self.state.losses += [value if math.isfinite(value) else None for value in values]
        self._losses = []

    def _save_if_due(self) -> None:
        self.signals.check()
        if time.monotonic() - self._saved >= self.config.train.checkpoint_seconds:
            self.save()

    def save(self) -> None:
        """Every process has the whole state, so the first saves without the others."""
        if distributed.is_first():
            self.ledger.save(self.folder.ledger)
            write_checkpoint(self.folder.checkpoint, *self.state_dict())
        self._saved = time.monotonic()

    def state_dict(self) -> tuple[dict[str, Tensor], dict[str, Any]]:
        """All that a run needs to go on: tensors, and JSON values."""
        self._fetch_losses()
        model = self.model
        tensors = model.state_dict(prefix="model.") | self.optimiser_step.state_dict()
        tensors |= {f"kept.{name}": tensor for name, tensor in self._kept.items()}
        tensors |= {f"start.{name}": tensor for name, tensor in self.blend.start.items()}
        return tensors, {**model.description(), "position": asdict(self.state)}

    def load_state_dict(self, tensors: dict[str, Tensor], values: dict[str, Any]) -> None:
        """Go on from a checkpoint, whose weights the model already has."""
        names = self.model.state_dict().keys()
        self._kept = {name: tensors[f"kept.{name}"] for name in names if f"kept.{name}" in tensors}
        self.blend.start = {name: tensors[f"start.{name}"] for name in self.blend.start}
        self.optimiser_step.load_state_dict(tensors)
        position = values["position"]
        self.state = TrainState(**position | {"plan": position["plan"] and RoundPlan(**position["plan"])})


_NOT_FINITE = (
    "Round after round, no step had a finite loss and gradient. Try --precision float32, or a "
    "new --out with a lower train.backbone_rate and train.head_rate."
)
_NO_TRIPLETS = (
    f"{_PATIENCE} pools in a row gave no triplet, so nothing was learned. Check the labels, or try a new --out "
    "with mining.kind both and a larger mining.gap."
)
