"""Networks, backbones, heads, losses, miners, re-rankers and benchmarks from outside the package.

An import path is `package.module:Name` or `folder/file.py:Name`. Code is imported only where the user names it, in
a recipe or an option. A name that comes from a saved model goes to `find_subclass`, which imports nothing for it.
"""

import importlib
import importlib.util
import inspect
import sys
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from types import ModuleType
from typing import Any, TypeVar

from landmark_retrieval.errors import UserError

T = TypeVar("T")

ENTRY_POINTS = "landmark_retrieval.parts"

_named: dict[str, Any] = {}


def is_import_path(name: str) -> bool:
    """Whether `name` ends in `:Name`. timm's `hf-hub:owner/name` does not."""
    source, _, attribute = name.rpartition(":")
    return attribute.isidentifier() and (source.endswith(".py") or all(map(str.isidentifier, source.split("."))))


def import_module(source: str) -> ModuleType:
    """Import a module that the user has named: an installed one, or a `.py` file, which is known by its stem.

    Given a whole import path, as `--import` may be, the part there also joins `named_parts`.
    """
    if is_import_path(source):
        _named[source] = import_part(source)
        return import_module(source.rpartition(":")[0])
    if not source.endswith(".py"):
        try:
            return importlib.import_module(source)
        except ModuleNotFoundError as error:
            raise UserError(f"Cannot import {source}: {error}. Install it, or give a file, as parts.py.") from error
    path = Path(source).resolve()
    if not path.is_file():
        raise UserError(f"Cannot import {source}: there is no file {path}.")
    if (module := sys.modules.get(path.stem)) is not None:
        if Path(getattr(module, "__file__", None) or "").resolve() != path:
            raise UserError(f"Cannot import {source}: another module is called {path.stem}. Rename the file.")
        return module
    spec = importlib.util.spec_from_file_location(path.stem, path)
    assert spec is not None and spec.loader is not None
    sys.modules[path.stem] = module = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except BaseException:
        del sys.modules[path.stem]
        raise
    return module


def import_part(path: str) -> Any:
    """The class, function or object at an import path that the user has given."""
    source, _, name = path.rpartition(":")
    if not hasattr(module := import_module(source), name):
        raise UserError(f"Cannot import {path}: {source} has nothing called {name}.")
    return getattr(module, name)


def named_parts(path: str) -> Iterator[tuple[str, Any]]:
    """What may be called for a saved model: all that the user has named in full, then any entry point to `path`."""
    from importlib.metadata import entry_points

    yield from list(_named.items())
    yield from ((path, each.load()) for each in entry_points(group=ENTRY_POINTS) if each.value == path)


def choose(name: str, built_in: Mapping[str, Any], setting: str) -> Any:
    """The part that the user has named in `setting`: one of `built_in`, or the one at an import path."""
    if name in built_in:
        return built_in[name]
    if not is_import_path(name):
        raise UserError(f"{setting} must be one of {', '.join(built_in)}, or a path like file.py:Name, not {name!r}.")
    return import_part(name)


def find_subclass(base: type[T], path: str) -> type[T]:
    """The subclass of `base` at an import path, among those that the user has imported or installed."""
    source, _, name = path.rpartition(":")
    module = Path(source.replace("\\", "/")).stem if source.endswith(".py") else source

    def imported() -> Any:
        # A class saved from a script has no module to go by. Of two with one name, the later is meant.
        if module == "__main__":
            return {kind.__name__: kind for kind in _subclasses(base)}.get(name)
        return vars(sys.modules[module]).get(name) if module in sys.modules else None

    if imported() is None:
        from importlib.metadata import entry_points

        for entry_point in entry_points(group=ENTRY_POINTS):
            entry_point.load()
    if (found := imported()) is None:
        raise UserError(
            f"This model needs the {base.__name__.lower()} {path}, and opening a model imports no code. If you trust "
            f"that code, pass --import {'FILE.py' if module == '__main__' else source}, or in Python import it first."
        )
    if not (isinstance(found, type) and issubclass(found, base)):
        raise UserError(f"{path} must be a subclass of landmark_retrieval.{base.__name__}.")
    return found


def build(part: Callable[..., T], setting: str, *arguments: Any, **options: Any) -> T:
    """Call `part`. Options that it lacks, or needs and is not given, are the user's to mend in `setting`."""
    signature = inspect.signature(part)
    try:
        signature.bind(*arguments, **options)
    except TypeError as error:
        known = ", ".join(list(signature.parameters)[len(arguments) :]) or "none"
        name = getattr(part, "__name__", part)
        raise UserError(f"{setting} do not fit {name}: {error}. Its options are: {known}.") from error
    return part(*arguments, **options)


def _subclasses(base: type) -> Iterator[type]:
    kind: type
    for kind in base.__subclasses__():
        yield kind
        yield from _subclasses(kind)
