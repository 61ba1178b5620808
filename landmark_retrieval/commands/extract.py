"""`extract`: from photos to a store of descriptors."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rich.text import Text

from landmark_retrieval import distributed, progress
from landmark_retrieval.config import Config, Runtime, recipe
from landmark_retrieval.config.recipes import LABEL_FREE
from landmark_retrieval.errors import UserError, some
from landmark_retrieval.files import STORE_MANIFEST, PathLike
from landmark_retrieval.outputs import require_our_folder

if TYPE_CHECKING:
    from landmark_retrieval.inference.describer import Describer
    from landmark_retrieval.models.model import Model

_SAMPLE = 1000


@dataclass(frozen=True)
class Extracted:
    """Where the store is, and what became of the photos. `reasons` says why each skipped one was."""

    store: Path
    described: int
    unchanged: int
    dropped: int
    reasons: dict[str, str]

    @property
    def skipped(self) -> int:
        return len(self.reasons)

    def as_json(self) -> dict[str, Any]:
        counts = {key: getattr(self, key) for key in ("described", "unchanged", "dropped", "skipped")}
        return {"store": str(self.store), **counts, "reasons": self.reasons}

    def __rich__(self) -> Text:
        lines = [f"Skipped {name!r}: {reason}." for name, reason in self.reasons.items()]
        lines.append(
            f"{self.described:,} described, {self.unchanged:,} unchanged, {self.dropped:,} dropped, "
            f"{self.skipped:,} skipped. The store is in {self.store}."
        )
        return Text("\n".join(lines))


def extract(
    photos: PathLike | Sequence[PathLike],
    *,
    out: PathLike,
    model: PathLike | None = None,
    root: PathLike | None = None,
    prune: bool = False,
    config: Config | PathLike | None = None,
    runtime: Runtime = Runtime(),
) -> Extracted:
    """Describe photos and keep their descriptors in a store.

    Run it again to describe only new and changed photos, and to drop deleted ones.

    Args:
        photos: A folder, a text file with one path a line, or several photos and folders.
        out: The store to write or update.
        model: A model, or another store. Without it a store keeps its model, and a new one gets a model made
            from the recipe and a sample of the photos.
        root: The folder that names are relative to, and that a list's relative paths start from.
        prune: Go on even if much of the store would be dropped.
    """
    from landmark_retrieval.data.photos.selection import find_photos
    from landmark_retrieval.store.reader import Manifest
    from landmark_retrieval.store.writer import has_begun, update_store

    out = Path(out)
    require_our_folder(out, STORE_MANIFEST, "store")
    manifest = Manifest.read(out) if has_begun(out) else None
    distributed.barrier()  # all have looked at the store before the first one changes it
    root, names = find_photos(photos, root, Path(manifest.root) if manifest else None)
    if not names:
        raise UserError(f"There are no photos in {root}.")
    describer: Describer | Runtime = runtime
    if model is None and manifest is None:
        describer = _start_model(root, sorted(names), config, runtime)
    elif model is not None or config is not None:
        describer = _load_model(model or out, config, runtime)
    as_stored = manifest is not None and manifest.as_stored
    update = update_store(out, root, names, describer, as_stored=as_stored, prune=prune)
    return Extracted(out, update.described, update.unchanged, update.dropped, update.skipped)


def _start_model(root: Path, names: list[str], config: Config | PathLike | None, runtime: Runtime) -> "Describer":
    from landmark_retrieval.inference.describer import Describer
    from landmark_retrieval.training import initialisation

    settings = recipe(config or LABEL_FREE)
    sample = initialisation.sample_photos(len(names), lambda index: root / names[index], settings)[:_SAMPLE]
    which = "the given recipe" if isinstance(config, Config) else f"the recipe {config or LABEL_FREE}"
    progress.say(f"Making a model from {which} ({settings.model.backbone}) and {len(sample):,} photos.")
    model = initialisation.initialise(sample, settings, runtime)
    model.history["recipe"] = {key: asdict(settings)[key] for key in ("init", "whitening", "seed")}
    return Describer(model, runtime)


def _load_model(source: PathLike, config: Config | PathLike | None, runtime: Runtime) -> "Describer":
    from landmark_retrieval.inference.describer import Describer
    from landmark_retrieval.models.model_folder import load

    model = load(source)
    if config is not None:
        _require_made_from(model, recipe(config), source)
    return Describer(model, runtime)


def _require_made_from(model: "Model", config: Config, source: PathLike) -> None:
    """A recipe cannot change a model that exists, so one that differs from it must not pass unnoticed."""
    actual = {"model": asdict(model.config), "image": asdict(model.image), **model.history.get("recipe", {})}
    asked = asdict(config) | {"seed": {"seed": config.seed}}
    actual |= {"seed": {"seed": actual["seed"]}} if "seed" in actual else {}
    if differing := [section for section, own in actual.items() if asked[section] | own != asked[section]]:
        raise UserError(
            f"The model in {source} was made with other settings ({some(differing)}). Leave out the recipe to "
            "use that model, or choose a new --out, without --model, to make another."
        )
