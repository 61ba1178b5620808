"""A run's record: each event goes to the terminal, to JSON Lines and to TensorBoard."""

import json
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from landmark_retrieval import distributed, progress
from landmark_retrieval.errors import UserError
from landmark_retrieval.files import read_text, write_text
from landmark_retrieval.training.forecast import duration
from landmark_retrieval.training.run_folder import RunFolder

Event = dict[str, Any]

_SHOWN = {
    "loss": "loss {:.4f}",
    "validation_map": "validation mAP {:.2f}",
    "validation_recall": "validation Recall@1 {:.1f}",
    "hard": "hard {:.0%}",
    "semi_hard": "semi-hard {:.0%}",
    "rejected": "rejected {:.0%}",
    "cluster_usage": "cluster usage {:.0%}",
    "photos_per_second": "{:,.0f} photos/s",
}


def read_events(log: Path, count: int | None = None) -> list[Event]:
    """The log's first `count` events, or all. A line that a kill left unfinished is none."""
    lines = read_text(log).split("\n")[:-1] if log.exists() else []
    try:
        return [json.loads(line) for line in lines[:count]]
    except ValueError as error:
        raise UserError(f"{log} is damaged ({error}). Delete it: only the run's curves are lost.") from error


@contextmanager
def event_log(folder: RunFolder, kept: int, steps: int) -> Iterator[Callable[[Event], None]]:
    """Yield the function that records an event. Events after the first `kept` are dropped: they will recur."""
    if not distributed.is_first():
        yield lambda event: None
        return
    from torch.utils.tensorboard import SummaryWriter

    events = read_events(folder.log, kept)
    write_text(folder.log, "".join(json.dumps(event) + "\n" for event in events))
    purge_step = events[-1]["step"] + 1 if events else 0
    with folder.log.open("a") as log, SummaryWriter(str(folder.tensorboard), purge_step=purge_step) as board:

        def record(event: Event) -> None:
            print(json.dumps(event), file=log, flush=True)
            os.fsync(log.fileno())
            shown = {name: event[name] for name in _SHOWN if event.get(name) is not None}
            for name, value in shown.items():
                board.add_scalar(name, value, event["step"])
            values = ", ".join(_SHOWN[name].format(value) for name, value in shown.items())
            left = f"; about {duration(event['seconds_left'])} left" if event.get("seconds_left") else ""
            progress.say(f"Step {event['step']:,} of {steps:,}: {values}{left}")

        yield record
