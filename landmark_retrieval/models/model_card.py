"""The README.md of a model folder, in the form that the Hugging Face hub shows.

It is made to be published. So it holds numbers and plain names only: no paths, and no names of the user's classes.
"""

import hashlib
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from landmark_retrieval.files import write_text
from landmark_retrieval.models.backbones.foreign import FOREIGN
from landmark_retrieval.models.provenance import training_runs

_SIGNATURE = "<!-- Written by landmark-retrieval, which leaves this page alone once you edit it. {} -->\n"
_RESIZING = {
    "square": "stretched to a square of {} px",
    "aspect": "scaled to a longer side of {} px",
    "shrink": "reduced to a longer side of at most {} px",
    "landscape": "stretched to 4:3, {} px wide",
}
_CARD = """\
---
library_name: landmark-retrieval
pipeline_tag: image-feature-extraction
tags:
- image-retrieval
- landmark-retrieval
---

# Image retrieval model

It gives each photo an embedding of {dim:,} values and unit length. Photos of one place have a high cosine similarity.

| | |
|---|---|
| Architecture | {architecture} |
| Photos | RGB, {resizing} |
| Normalisation | values from 0 to 1, less ({mean}), divided by ({std}) |
| Dimension | {dim:,} |

## How it was made

{steps}

The licences of the weights that it started from, and of its training photos, may apply to it.

## How to use it

```python
import landmark_retrieval as lr

model = lr.load("hf-hub:OWNER/NAME"{network})  # or this folder's path
descriptors = model.describe(["first.jpg", "second.jpg"])
```
{code}
"""
_NO_CODE = "\nThis folder holds weights and no code. "
_CODE = _NO_CODE + "Get the code of its head or backbone from its author, and import it first.\n"
_NETWORK = _NO_CODE + "`network` is the `nn.Module` that it was made from: ask its author for the code.\n"
_VIEWS = {
    "filter": "resized with the {} filter",
    "scales": "described at the scales {}",
    "as_stored": "EXIF orientation ignored",
}


def write_card(folder: Path, description: Mapping[str, Any], mean: list[float], std: list[float]) -> None:
    """Write the card of the model with this `model.json`, unless the user has written or edited the README."""
    path = folder / "README.md"
    if not (path.exists() or path.is_symlink()) or _is_as_written(path):
        write_text(path, _signed(_card(description, mean, std)))


def _signed(text: str) -> str:
    return text + _SIGNATURE.format(hashlib.sha256(text.encode()).hexdigest()[:16])


def _is_as_written(path: Path) -> bool:
    with suppress(OSError, UnicodeDecodeError):
        text = path.read_bytes().decode()
        return text == _signed(text[: -len(_signed(""))])
    return False


def _card(description: Mapping[str, Any], mean: list[float], std: list[float]) -> str:
    model, image = description["model"], description["image"]
    is_foreign, backbone, head = model["backbone"] == FOREIGN, _plain(model["backbone"]), _plain(model["head"])
    architecture = f"backbone {backbone or 'of its own'}, head {head or 'of its own'}"
    if model["head"] in ("netvlad", "attended", "adaptive", "salient"):
        architecture += f" with {model['clusters']} clusters"
    if isinstance(projection := model["head_options"].get("projection"), int):
        architecture += f", then a linear layer to {projection:,} values"
    return _CARD.format(
        dim=description["dim"],
        architecture="a PyTorch network of its own" if is_foreign else architecture,
        resizing=", ".join(
            [_RESIZING[image["resize"]].format(" and ".join(map(str, image["sizes"]))), *_views(description)]
        ),
        mean=", ".join(f"{value:.4g}" for value in mean),
        std=", ".join(f"{value:.4g}" for value in std),
        steps="\n".join(f"- {step}" for step in _steps(description["history"])) or "This is not recorded.",
        network=", network=network" if is_foreign else "",
        code=_NETWORK if is_foreign else "" if backbone and head else _CODE,
    )


def _views(description: Mapping[str, Any]) -> Iterator[str]:
    """Where the preprocessing differs from the usual."""
    for name, value in description["views"].items():
        if name in _VIEWS:
            yield _VIEWS[name].format(" / ".join(f"{scale:.3g}" for scale in value) if name == "scales" else value)


def _steps(history: Mapping[str, Any]) -> Iterator[str]:
    if FOREIGN in history:
        yield "Made from an existing network."
    if "convert" in history:
        name = _plain(_entry(history["convert"], "name"))
        kind = re.sub(r"[^\w ',-]", "", str(_entry(history["convert"], "format") or "another tool"))
        origin = f"the published model {name}" if name else "a checkpoint"
        yield f"Converted from {origin}, in the format of {kind}. Cite its authors, whose licence applies."
    if weights := _entry(history.get("init"), "weights"):
        start = f"{weights} weights" if weights in ("pretrained", "random") else "a file of weights"
        yield f"Started from {start}, without labels."
    for run in reversed(list(training_runs(history))):
        steps, classes = run.get("kept_step"), run.get("classes")
        loss = _plain(_entry(run.get("settings"), "loss.name"))
        details = (
            f" for {steps:,} steps" if isinstance(steps, int) else "",
            f" on {len(classes):,} classes" if isinstance(classes, list) else "",
            f" with the loss {loss}" if loss else "",
        )
        yield f"Trained{''.join(details)}."


def _entry(record: Any, key: str) -> Any:
    """The history is the user's to change, so any part of it may have any shape."""
    return record.get(key) if isinstance(record, Mapping) else None


def _plain(name: Any) -> str:
    """A built-in part's name, as code. Empty for an import path, and for all that Markdown could take for markup."""
    return f"`{name}`" if isinstance(name, str) and re.fullmatch(r"[\w.+-]+", name) else ""
