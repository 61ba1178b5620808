"""A whole recipe, and reading one from YAML."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, fields, is_dataclass
from pathlib import Path
from typing import Any

from landmark_retrieval.config.checks import require
from landmark_retrieval.config.model import ImageConfig, InitConfig, ModelConfig, WhiteningConfig
from landmark_retrieval.config.training import LossConfig, MiningConfig, TrainConfig, ValidationConfig
from landmark_retrieval.errors import UserError
from landmark_retrieval.files import PathLike, read_text

_BUILT_IN = Path(__file__).parents[1] / "recipes"
LABEL_FREE = "dinov2"  # what `extract` starts a new store with


@dataclass(frozen=True)
class Config:
    """A recipe. The defaults are the paper's.

    Args:
        seed: Seeds every random choice.
    """

    model: ModelConfig = field(default_factory=ModelConfig)
    image: ImageConfig = field(default_factory=ImageConfig)
    init: InitConfig = field(default_factory=InitConfig)
    whitening: WhiteningConfig = field(default_factory=WhiteningConfig)
    train: TrainConfig = field(default_factory=TrainConfig)
    mining: MiningConfig = field(default_factory=MiningConfig)
    loss: LossConfig = field(default_factory=LossConfig)
    validation: ValidationConfig = field(default_factory=ValidationConfig)
    seed: int = 0

    def __post_init__(self) -> None:
        require(self.seed is not None and 0 <= self.seed < 2**31, f"seed must be from 0 to 2**31 - 1, not {self.seed}.")


def recipe_names() -> list[str]:
    return sorted(path.stem for path in _BUILT_IN.glob("*.yaml"))


def recipe(source: Config | PathLike = "paper", changes: Mapping[str, Any] | None = None) -> Config:
    """A built-in recipe or a YAML file, with `changes` such as `{"train.steps": 100}` applied."""
    if isinstance(source, Config) and not changes:
        return source
    from jsonargparse import ArgumentError, ArgumentParser

    parser = ArgumentParser(exit_on_error=False)
    parser.add_class_arguments(Config)
    try:
        base = parser.parse_object(asdict(source) if isinstance(source, Config) else _read(source))
        return Config(**parser.instantiate(parser.parse_object(dict(changes or {}), namespace=base)))
    except (ArgumentError, RecursionError) as error:  # a YAML anchor can hold itself
        raise UserError(f"Bad setting{'' if changes else f' in {source}'}: {_plainly(error)}") from error


def _plainly(error: Exception) -> str:
    return " ".join(str(error).replace("Parser key ", "").replace("tuple[int, ...]", "a list, such as [2, 3]").split())


def _read(source: PathLike) -> dict[str, Any]:
    import yaml

    path = _BUILT_IN / f"{source}.yaml" if source in recipe_names() else Path(source)
    require(path.is_file(), f"{source} is neither a file nor a recipe ({', '.join(recipe_names())}).")
    try:
        settings = yaml.safe_load(text := read_text(path)) or {}
    except yaml.YAMLError as error:
        raise UserError(f"{path} is not valid YAML: {error}") from error
    require(isinstance(settings, dict), f"{path} must hold sections such as `train:`, with their settings.")
    _refuse_repeats(yaml.compose(text, yaml.SafeLoader), path)
    for section in (each.name for each in fields(Config) if is_dataclass(each.type)):
        settings[section] = settings.get(section) or {}  # all its lines may be commented out
        require(isinstance(settings[section], dict), f"In {path}, `{section}:` must hold settings, as `name: value`.")
    return settings


def _refuse_repeats(node: Any, path: Path) -> None:
    """PyYAML keeps the last of two equal keys, which would drop a whole section without a word."""
    if getattr(node, "id", None) == "mapping":
        keys = [key.value for key, _ in node.value]
        for key, value in node.value:
            require(keys.count(key.value) == 1, f"{path} sets {key.value} twice. Merge the two.")
            _refuse_repeats(value, path)
