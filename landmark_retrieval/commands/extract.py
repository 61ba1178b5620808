"""`extract`: from photos to a store of descriptors."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from functools import partial
from itertools import filterfalse
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rich.text import Text

from landmark_retrieval import distributed, progress
from landmark_retrieval.config import Config, Runtime, recipe
from landmark_retrieval.config.recipes import LABEL_FREE
from landmark_retrieval.errors import UserError, some
from landmark_retrieval.files import STORE_MODEL, PathLike
from landmark_retrieval.models.fingerprint import model_folder_of, predates_turn_check, read_fingerprint
from landmark_retrieval.models.model_sources import ModelSource, StoreSource, as_model, path_of, resolve_together
from landmark_retrieval.models.recipe_check import require_made_from

if TYPE_CHECKING:
    from landmark_retrieval.inference.describer import Describer
    from landmark_retrieval.models.model import Model
    from landmark_retrieval.store.manifest import Manifest

_SAMPLE = 1000
# A store that begins with fewer photos may grow in any direction, so generated scenes fill its head's sample up.
_SMALLEST_SAMPLE = 48
_LISTED = 20


@dataclass(frozen=True)
class Extracted:
    """Where the store is, and what became of the photos.

    Attributes:
        reasons: Why each skipped photo was skipped.
        repaired: How many of the described photos were in the store already, but damaged.
        turned: The described photos that the model set upright, and by how many degrees clockwise.
    """

    store: Path
    described: int
    unchanged: int
    dropped: int
    reasons: dict[str, str]
    repaired: int
    turned: dict[str, int]

    @property
    def skipped(self) -> int:
        return len(self.reasons)

    def as_json(self) -> dict[str, Any]:
        return {**asdict(self), "store": str(self.store), "skipped": self.skipped}

    def __rich__(self) -> Text:
        lines = _listing("Turned", {name: f"{degrees}° clockwise" for name, degrees in self.turned.items()})
        lines += _listing("Skipped", self.reasons)
        if self.repaired:
            lines.append(f"Repaired the store: {self.repaired:,} of its descriptors had to be computed again.")
        lines.append(
            f"{self.described:,} described, {self.unchanged:,} unchanged, {self.dropped:,} dropped, "
            f"{self.skipped:,} skipped. The store is in {self.store}."
        )
        return Text("\n".join(lines))


@distributed.failing_together()
def extract(
    photos: PathLike | Sequence[PathLike],
    *,
    out: StoreSource,
    model: ModelSource | None = None,
    root: PathLike | None = None,
    add: bool = False,
    prune: bool = False,
    config: Config | PathLike | None = None,
    runtime: Runtime = Runtime(),
) -> Extracted:
    """Describe photos and keep their descriptors in a store.

    Run it again to describe only new and changed photos, to drop deleted ones, and to repair a damaged store.

    Args:
        photos: A folder, a text file with one path a line, or several photos and folders.
        out: The store to write or update.
        model: A model folder, another store, a published model's name, hf-hub:owner/name, or your own network as
            my_nets.py:name. Without it a store keeps its model, and a new one gets a model made from the recipe and
            a sample of the photos.
        root: The folder that names are relative to, and that a list's relative paths start from.
        add: Add these photos, and keep all that the store has. Without it, photos that are not given are dropped.
        prune: Go on even if much of the store would be dropped.
    """
    from landmark_retrieval.data.photos.selection import find_photos
    from landmark_retrieval.ranking.index_upkeep import keep_index_up
    from landmark_retrieval.store.edits import add_photos
    from landmark_retrieval.store.opening import existing_manifest
    from landmark_retrieval.store.reader import open_store
    from landmark_retrieval.store.writer import update_store

    if add and prune:
        raise UserError("--add drops no photos, so it does not go with --prune. `remove` takes photos out.")
    out = path_of(out)
    manifest = existing_manifest(out)
    folder, names = find_photos(photos, root, Path(manifest.root) if manifest else None)
    if not names:
        raise UserError(f"There are no photos in {folder}.")
    given = None if model is None else resolve_together(model)
    if manifest is not None:
        describer = _model_of_store(out, manifest, given, runtime)
    elif given is not None:
        describer = _load_model(given, runtime)
    else:
        describer = _make_model(folder, names, config, runtime)
    if config is not None and (manifest is not None or given is not None):
        require_made_from(out / STORE_MODEL if given is None else given, recipe(config))
    distributed.barrier()  # all have looked at the store before the first one changes it
    if add and manifest is not None and manifest.catalogue is not None:
        store = open_store(out)
        has_moved = root is not None and not store.root.is_dir()
        update = add_photos(store, folder, names, describer, folder.resolve() if has_moved else store.root)
        distributed.on_first(lambda: keep_index_up(store.latest()))
    else:
        as_stored = manifest is not None and manifest.as_stored
        update = update_store(out, folder, names, describer, as_stored=as_stored, prune=prune)
        distributed.on_first(lambda: keep_index_up(open_store(out), repair=True))
    if update.turned and predates_turn_check(out / STORE_MODEL):
        progress.say(
            "This store's model is from release 0.2.0, and may turn upright photos. "
            "If it has, extract to a new store, whose model checks each turn."
        )
    degrees = {name: 90 * turns for name, turns in update.turned.items()}
    return Extracted(out, update.described, update.unchanged, update.dropped, update.skipped, update.repaired, degrees)


def _model_of_store(
    out: Path, manifest: "Manifest", given: "Path | Model | None", runtime: Runtime
) -> "Describer | Callable[[], Describer]":
    """The store's own, loaded only when needed. A `given` model must be the same, and stands in for a damaged one."""
    from landmark_retrieval.store.damage import model_is_intact
    from landmark_retrieval.store.opening import require_same_model

    if isinstance(given, Path):
        if fingerprint := read_fingerprint(model_folder_of(given)):  # without one, loading says what is wrong
            require_same_model(out, manifest, fingerprint)
        if not fingerprint or not model_is_intact(out, manifest.model):
            return _load_model(given, runtime)
    elif given is not None:
        from landmark_retrieval.models.model_folder import with_saved_probe

        return _load_model(with_saved_probe(given, out / STORE_MODEL), runtime)  # which the update checks
    return partial(_load_model, out / STORE_MODEL, runtime)


def _load_model(source: "Path | Model", runtime: Runtime) -> "Describer":
    from landmark_retrieval.inference.describer import Describer

    return Describer(as_model(source), runtime)


def _make_model(root: Path, names: list[str], config: Config | PathLike | None, runtime: Runtime) -> "Describer":
    from landmark_retrieval.data.photos.formats import unreadable_format
    from landmark_retrieval.inference.describer import Describer
    from landmark_retrieval.training import initialisation

    settings = recipe(config or LABEL_FREE)
    names = sorted(filterfalse(unreadable_format, names)) or names
    sample = initialisation.sample_photos(len(names), lambda index: root / names[index], settings)[:_SAMPLE]
    which = "the given recipe" if isinstance(config, Config) else f"the recipe {config or LABEL_FREE}"
    progress.say(f"Making a model from {which} ({settings.model.backbone}) and {len(sample):,} photos.")
    scenes = max(0, min(_SMALLEST_SAMPLE, settings.init.photos) - len(sample))
    model = initialisation.initialise(sample, settings, runtime, scenes)
    model.history["recipe"] = {key: asdict(settings)[key] for key in ("init", "whitening", "seed")}
    return Describer(model, runtime)


def _listing(verb: str, remarks: dict[str, str]) -> list[str]:
    """A line for each of the first photos, and a count of the rest for each of their commonest remarks."""
    lines = [f"{verb} {name!r}: {remark}." for name, remark in list(remarks.items())[:_LISTED]]
    if rest := list(remarks.values())[_LISTED:]:
        counts = some(f"{count:,} × {remark}" for remark, count in Counter(rest).most_common())
        lines.append(f"{verb} {len(rest):,} more ({counts}). --json lists them all.")
    return lines
