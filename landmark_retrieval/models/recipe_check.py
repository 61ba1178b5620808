"""Whether a model was made with a recipe's settings."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

from landmark_retrieval.config import Config, ImageConfig, ModelConfig
from landmark_retrieval.errors import UserError, some
from landmark_retrieval.files import MODEL_MANIFEST
from landmark_retrieval.models.fingerprint import model_folder_of, read_fingerprint

if TYPE_CHECKING:
    from landmark_retrieval.models.model import Model


def require_made_from(source: "Path | Model", config: Config) -> None:
    """A recipe cannot change a model that exists, so one that differs from it must not pass unnoticed."""
    if not isinstance(source, Path):
        which, saved = "The given model", source.description()
    elif read_fingerprint(folder := model_folder_of(source)):
        which, saved = f"The model in {folder}", json.loads((folder / MODEL_MANIFEST).read_bytes())
    else:
        return  # it is damaged, which the update reports
    # A setting that is newer than the model takes its default, as it does when the model is loaded.
    made = {"model": asdict(ModelConfig()) | saved["model"], "image": asdict(ImageConfig()) | saved["image"]}
    actual, asked = _settings(made | saved.get("history", {}).get("recipe", {})), _settings(asdict(config))
    if differing := [f"{name} is {value}" for name, value in actual.items() if asked.get(name, value) != value]:
        raise UserError(
            f"{which} was made with other settings: {some(differing)}. Leave out the recipe to "
            "use that model, or choose a new --out, without --model, to make another."
        )


def _settings(sections: dict[str, Any]) -> dict[str, Any]:
    """Each setting under its option's name, such as `image.sizes`, with the value that JSON gives it."""
    settings: dict[str, Any] = {}
    for section, content in json.loads(json.dumps(sections)).items():
        is_group = isinstance(content, dict)
        settings |= {f"{section}.{name}": value for name, value in content.items()} if is_group else {section: content}
    return settings
