"""Running one command from the shell: its result on standard output, and its faults as messages."""

import atexit
import gc
import inspect
import json
import os
import sys
import warnings
from collections.abc import Sequence
from dataclasses import fields
from typing import Any

from rich.console import Console

import landmark_retrieval
from landmark_retrieval import distributed, parts
from landmark_retrieval.arguments import default_recipe, parse
from landmark_retrieval.config import Runtime, recipe
from landmark_retrieval.errors import UserError
from landmark_retrieval.threads import cores

_NO_MEMORY = "Error: out of memory. Lower --image.sizes or --whitening.photos, or raise --train.accumulate."


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one command and return the exit status."""
    if arguments is None:
        # Full collections, while torch and timm load and again at exit, would take two fifths of a short command.
        gc.set_threshold(*gc.get_threshold()[:2], 200)
        atexit.register(gc.freeze)
        warnings.formatwarning = lambda message, *_, **__: f"{message}\n"
        if cores() < (os.cpu_count() or 1):  # torch, NumPy and faiss would each start a thread for every core
            os.environ.setdefault("OMP_NUM_THREADS", str(cores()))
    try:
        _run(*parse(sys.argv[1:] if arguments is None else arguments))
    except KeyboardInterrupt:
        return _fail("Interrupted. Run the same command to go on.", 130)
    except BrokenPipeError:  # as under `| head`; the flush at exit must not fail again
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except (UserError, OSError) as error:
        return _fail(f"Error: {error}", 1)
    except RuntimeError as error:
        if "out of memory" in str(error):  # CUDA and MPS raise different types
            return _fail("Error: the GPU is out of memory. Lower --batch_size, or raise --train.accumulate.", 1)
        if "can't allocate memory" not in str(error):
            raise
        return _fail(_NO_MEMORY, 1)
    except MemoryError:
        return _fail(_NO_MEMORY, 1)
    return 0


def _fail(message: str, status: int) -> int:
    print(message, file=sys.stderr)
    return status


def _run(name: str, given: dict[str, Any]) -> None:
    """Call the command with the options that were given; all others keep the function's defaults."""
    command, as_json = getattr(landmark_retrieval, name), given.pop("json", False)
    for source in given.pop("import", ()):
        parts.import_module(source)
    parameters = inspect.signature(command).parameters
    if "runtime" in parameters:
        given["runtime"] = Runtime(**{f.name: given.pop(f.name) for f in fields(Runtime) if f.name in given})
    if changes := {key: given.pop(key) for key in list(given) if key not in parameters}:
        # A list may be written as `2 3` or, as in YAML, `[2,3]`.
        changes = {k: f"[{','.join(v).strip('[]')}]" if isinstance(v, list) else v for k, v in changes.items()}
        given["config"] = recipe(given.get("config", default_recipe(command)), changes)
    result = command(**given)
    if not distributed.is_first():
        return
    if as_json:
        print(json.dumps(result.as_json()))
    else:
        if hasattr(sys.stdout, "reconfigure"):
            sys.stdout.reconfigure(errors="backslashreplace")  # file names need not be UTF-8
        # Off a terminal, a line is never wrapped, so that it can be searched and copied.
        Console(markup=False, highlight=False, emoji=False, width=None if sys.stdout.isatty() else 4096).print(result)
