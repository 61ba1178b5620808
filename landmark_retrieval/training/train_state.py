"""Where a run stands. With the weights and Adam's state, this is all that a checkpoint holds."""

from dataclasses import dataclass, field

from landmark_retrieval.training.rounds import RoundPlan


@dataclass
class TrainState:
    """It is saved as JSON, under `position` in a checkpoint's values."""

    step: int = 0
    round: int = 0
    plan: RoundPlan | None = None  # the round in progress, and the losses of the steps that it has taken
    losses: list[float | None] = field(default_factory=list)
    idle: int = 0  # rounds since the last update
    events: int = 0  # in the log
    validated: int | None = None  # the step of the last validation
    peak: list[float] | None = None  # the validation scores whose mean was highest
    kept: int | None = None  # the step whose weights are the result so far
    examples: dict[str, list[list[int]]] = field(default_factory=dict)
