"""One optimiser step, with the same gradient however it is split over processes and passes."""

from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from landmark_retrieval import distributed
from landmark_retrieval.config import Runtime, TrainConfig
from landmark_retrieval.errors import UserError
from landmark_retrieval.inference.precisions import cpu_has_bfloat16
from landmark_retrieval.models.model import Model
from landmark_retrieval.training.collectives import gather_equal
from landmark_retrieval.training.seeds import Stream, derived_seed, seeded

# What CrossBatchMemory and DynamicSoftMarginLoss remember between steps, outside their `state_dict`.
_LOSS_MEMORY = "queue_idx", "has_been_filled", "hist_"


def rate_factor(config: TrainConfig, step: int) -> float:
    """The learning rate at `step` (from 0) over its peak: a linear rise, then an exponential fall."""
    if step < config.warmup:
        return (step + 1) / config.warmup
    return config.decay ** ((step - config.warmup) / max(1, config.steps - 1 - config.warmup))


class _Trainable(nn.Module):
    """The stages after the frozen ones, and the head."""

    def __init__(self, model: Model, frozen: int, side: int, mixed: bool) -> None:
        super().__init__()
        self.model, self.frozen, self.side, self.mixed = model, frozen, side, mixed

    def forward(self, x: Tensor) -> Tensor:
        with torch.autocast(x.device.type, torch.bfloat16) if self.mixed else nullcontext():
            output = self.model.backbone(x, self.frozen)
        return self.model.pool(output, (self.side, self.side))

    def may_skip_parameters(self) -> bool:
        """Whether a parameter may get no gradient. DistributedDataParallel must know, and looking slows every step.

        One blank photo shows it for our own parts. What an outside part uses may depend on the photo.
        """
        if not self.model.is_built_in:
            return True
        blank = torch.zeros(1, 3, self.side, self.side, device=self.model.device)
        descriptors = self.model.pool(self.model.backbone(blank), (self.side, self.side))
        trainable = [parameter for parameter in self.parameters() if parameter.requires_grad]
        return any(each is None for each in torch.autograd.grad(descriptors.sum(), trainable, allow_unused=True))


class OptimiserStep:
    """The trainable parameters, the loss and Adam."""

    def __init__(
        self, model: Model, loss: nn.Module, config: TrainConfig, runtime: Runtime, side: int, seed: int = 0
    ) -> None:
        stages = model.backbone.stages
        if config.frozen > len(stages):
            raise UserError(f"train.frozen is {config.frozen}, but {model.config.backbone} has {len(stages)} stages.")
        stages[: config.frozen].requires_grad_(False)
        if not any(parameter.requires_grad for parameter in model.parameters()):
            raise UserError("Every stage is frozen and this head has nothing to learn. Lower train.frozen.")
        self.config, self.loss, self.seed = config, loss.to(model.device), seed
        self.parameters = {
            name: parameter
            for name, parameter in (*model.named_parameters(), *loss.named_parameters("loss"))
            if parameter.requires_grad
        }
        backbone = [p for name, p in self.parameters.items() if name.startswith("backbone.")]
        others = [p for name, p in self.parameters.items() if not name.startswith("backbone.")]
        self.optimiser: Any = torch.optim.Adam([{"params": backbone}, {"params": others}], fused=True)
        mixed = runtime.precision != "float32" and _has_bfloat16(model.device)
        self.network: Any = _Trainable(model, config.frozen, side, mixed)
        if distributed.launched():
            distributed.join()
            unused = self.network.may_skip_parameters()
            self.network = DistributedDataParallel(self.network, find_unused_parameters=unused)

    def step(self, number: int, inputs: Tensor, labels: Tensor, intact: bool) -> Tensor:
        """Learn from this process's `inputs`, given the whole step's `labels`, and return the loss.

        Every process takes the loss over all descriptors, then sends its own rows' gradient back through
        the network. Unless `intact` and finite everywhere, the step changes nothing and returns NaN.
        """
        passes = inputs.chunk(self.config.accumulate)
        with torch.set_grad_enabled(len(passes) == 1):  # several passes' activations are made again below
            own = torch.cat([self.network(each) for each in passes])
        descriptors = gather_equal(own.detach() * (1 if intact else torch.nan)).requires_grad_()
        loss = self._loss(number, descriptors[: len(labels)], labels)
        loss.backward()
        assert descriptors.grad is not None
        # DistributedDataParallel averages where a sum is wanted.
        gradient = descriptors.grad.split(len(own))[distributed.rank()] * distributed.world_size()
        if len(passes) == 1:
            own.backward(gradient)
        else:
            for each, rows in zip(passes, gradient.chunk(self.config.accumulate), strict=True):
                with nullcontext() if each is passes[-1] else getattr(self.network, "no_sync", nullcontext)():
                    self.network(each).backward(rows)
        return self._update(number, loss.detach())

    def _loss(self, number: int, descriptors: Tensor, labels: Tensor) -> Tensor:
        """NaN if any descriptor is not finite. The loss never sees such values: it might hide or remember them."""
        with seeded(derived_seed(self.seed, Stream.LOSS, number), descriptors.device):
            loss = self.loss(descriptors.nan_to_num(0, 0, 0), labels)
        for _, owner, key in self._loss_memory():
            if isinstance(memory := getattr(owner, key), Tensor):
                setattr(owner, key, memory.detach())  # or the next backward pass would reach into this one
        return loss.sum() + 0 * descriptors.sum()

    def _update(self, number: int, loss: Tensor) -> Tensor:
        rates = self.config.backbone_rate, self.config.head_rate
        for group, rate in zip(self.optimiser.param_groups, rates, strict=True):
            group["lr"] = rate * rate_factor(self.config, number)
        gradients = [parameter.grad for parameter in self.parameters.values() if parameter.grad is not None]
        finite = (loss + nn.utils.get_total_norm(gradients)).isfinite()
        # How GradScaler has fused Adam skip a step: the device decides, and the host does not wait.
        self.optimiser.found_inf = (~finite).float()
        self.optimiser.step()
        self.optimiser.zero_grad()
        return loss.where(finite, torch.nan)

    def state_dict(self) -> dict[str, Tensor]:
        """The loss's own weights, and Adam's state under its parameters' names."""
        tensors = self.loss.state_dict(prefix="loss.")
        tensors |= {name: torch.as_tensor(getattr(owner, key)) for name, owner, key in self._loss_memory()}
        for name, parameter in self.parameters.items():
            tensors |= {f"adam.{name}.{key}": value for key, value in self.optimiser.state[parameter].items()}
        return tensors

    def load_state_dict(self, tensors: dict[str, Tensor]) -> None:
        self.loss.load_state_dict({name: tensors[f"loss.{name}"] for name in self.loss.state_dict()})
        for name, owner, key in self._loss_memory():
            setattr(owner, key, tensors[name] if tensors[name].ndim else tensors[name].item())
        for name, parameter in self.parameters.items():
            if f"adam.{name}.step" in tensors:
                state = self.optimiser.state[parameter]
                state["step"] = tensors[f"adam.{name}.step"].to(parameter.device, copy=True)
                for key in ("exp_avg", "exp_avg_sq"):  # fused Adam assumes the parameter's strides
                    state[key] = torch.empty_like(parameter).copy_(tensors[f"adam.{name}.{key}"])

    def _loss_memory(self) -> list[tuple[str, nn.Module, str]]:
        modules = self.loss.named_modules(prefix="loss")
        return [(f"{name}.{key}", each, key) for name, each in modules for key in _LOSS_MEMORY if key in vars(each)]


def _has_bfloat16(device: torch.device) -> bool:
    """Elsewhere steps stay in float32: float16 gradients would underflow."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device)[0] >= 8
    return device.type == "cpu" and cpu_has_bfloat16()
