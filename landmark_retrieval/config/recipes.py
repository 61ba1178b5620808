"""A whole recipe, and reading one from YAML."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, fields, is_dataclass, replace
from difflib import get_close_matches
from operator import attrgetter
from pathlib import Path
from typing import Any, get_origin

from landmark_retrieval import parts
from landmark_retrieval.config.checks import require
from landmark_retrieval.config.model_settings import ImageConfig, InitConfig, ModelConfig, WhiteningConfig
from landmark_retrieval.config.search_settings import BenchmarkConfig, RerankConfig
from landmark_retrieval.config.training_settings import LossConfig, MiningConfig, TrainConfig, ValidationConfig
from landmark_retrieval.errors import UserError
from landmark_retrieval.files import PathLike, read_text

# The wheel carries a checkout's `configs` folder as `recipes`.
_PACKAGE = Path(__file__).parents[1]
_BUILT_IN = _PACKAGE / "recipes" if (_PACKAGE / "recipes").is_dir() else _PACKAGE.parent / "configs"
LABEL_FREE = "balanced"  # what `extract` starts a new store with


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
    rerank: RerankConfig = field(default_factory=RerankConfig)
    benchmark: BenchmarkConfig = field(default_factory=BenchmarkConfig)

    def __post_init__(self) -> None:
        require(self.seed is not None and 0 <= self.seed < 2**31, f"seed must be from 0 to 2**31 - 1, not {self.seed}.")


SECTIONS: dict[str, Any] = {each.name: each.type for each in fields(Config) if is_dataclass(each.type)}
_SETTINGS = {
    **{f"{section}.{each.name}": each for section, kind in SECTIONS.items() for each in fields(kind)},
    **{each.name: each for each in fields(Config) if each.name not in SECTIONS},
}
_OPTIONS_OF = {
    **{f"model.{part}": f"model.{part}_options" for part in ("backbone", "head")},
    **{f"{section}.name": f"{section}.options" for section in ("loss", "mining", "rerank", "benchmark")},
}


def recipe_names() -> list[str]:
    return sorted(path.stem for path in _BUILT_IN.glob("*.yaml"))


def recipe(source: Config | PathLike = "paper", changes: Mapping[str, Any] | None = None) -> Config:
    """A built-in recipe or a YAML file, with `changes` such as `{"train.steps": 100}` applied.

    A backbone or head that it names by import path is imported, so that models which have it can be opened.
    """
    config, values = (source, {}) if isinstance(source, Config) else (Config(), _read(source))
    changed = _checked(changes or {}, "Bad setting")
    for part, options in _OPTIONS_OF.items():  # a part's options go with it
        if part in changed and changed[part] != (values.get(part) or attrgetter(part)(config)):
            values[options] = {}
    values |= changed
    sections = {
        section: replace(getattr(config, section), **own)
        for section in SECTIONS
        if (
            own := {name.partition(".")[2]: values.pop(name) for name in list(values) if name.startswith(f"{section}.")}
        )
    }
    config = replace(config, **sections, **values)
    for name in filter(parts.is_import_path, (config.model.backbone, config.model.head)):
        parts.import_part(name)
    return config


def _read(source: PathLike) -> dict[str, Any]:
    from landmark_retrieval.config.yaml_text import parse_yaml

    path = _BUILT_IN / f"{source}.yaml" if source in recipe_names() else Path(source)
    require(path.is_file(), f"{source} is neither a file nor a recipe ({', '.join(recipe_names())}).")
    settings = parse_yaml(read_text(path), path) or {}
    require(isinstance(settings, dict), f"{path} must hold sections such as `train:`, with their settings.")
    return _checked(settings, f"Bad setting in {source}")


def _checked(settings: Mapping[str, Any], where: str) -> dict[str, Any]:
    """Settings, in sections or under dotted names, as values of the right types under dotted names."""
    return {name: _converted(name, value, where) for name, value in _flat(settings, where)}


def _flat(settings: Mapping[str, Any], where: str) -> Iterator[tuple[str, Any]]:
    for name, value in settings.items():
        if name not in SECTIONS:
            yield str(name), value
        elif value is not None:  # all its lines may be commented out
            require(isinstance(value, Mapping), f"{where}: `{name}:` must hold settings, as `name: value`.")
            yield from ((f"{name}.{key}", each) for key, each in value.items())


def _converted(name: str, value: Any, where: str) -> Any:
    import msgspec

    from landmark_retrieval.config.yaml_text import parse_yaml

    if name not in _SETTINGS:
        hint = "".join(f" Did you mean {known}?" for known in get_close_matches(name, _SETTINGS, 1))
        raise UserError(f"{where}: there is no {name}.{hint}")
    kind = _SETTINGS[name].type
    if isinstance(value, str) and kind is not str:  # as from the command line
        value = parse_yaml(value, name)
    if value is None:
        return None  # the section says whether it may be
    try:
        return msgspec.convert(str(value) if isinstance(value, Path) else value, kind, strict=False)
    except msgspec.ValidationError as error:
        wanted = "a list of whole numbers, such as [2, 3]" if get_origin(kind) is tuple else error
        raise UserError(f"{where}: {name} cannot be {value!r:.40} ({wanted}).") from error
