"""The command line, built from the signatures and docstrings of the functions in `commands`."""

import atexit
import gc
import inspect
import json
import os
import re
import sys
import warnings
from argparse import SUPPRESS, ArgumentParser, BooleanOptionalAction
from collections.abc import Callable, Iterator, Sequence
from dataclasses import fields, is_dataclass
from difflib import get_close_matches
from importlib.metadata import version
from typing import Any, Literal, get_args, get_origin

import docstring_parser
from rich.console import Console

import landmark_retrieval
from landmark_retrieval import distributed
from landmark_retrieval.config import Config, Runtime, recipe, recipe_names
from landmark_retrieval.config.recipes import LABEL_FREE
from landmark_retrieval.errors import UserError

_NO_MEMORY = "Error: out of memory. Lower --image.sizes or --whitening.photos, or raise --train.accumulate."


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one command and return the exit status."""
    if arguments is None:
        # Full collections, while torch and timm load and again at exit, would take two fifths of a short command.
        gc.set_threshold(*gc.get_threshold()[:2], 200)
        atexit.register(gc.freeze)
        warnings.filterwarnings("ignore", "Image size .* exceeds limit")  # Pillow's; we refuse those by name
    try:
        _run(_parse(arguments))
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


def _run(given: dict[str, Any]) -> None:
    """Call the command with the options that were given; all others keep the function's defaults."""
    command, as_json = getattr(landmark_retrieval, given.pop("command")), given.pop("json")
    parameters = inspect.signature(command).parameters
    if "runtime" in parameters:
        given["runtime"] = Runtime(**{f.name: given.pop(f.name) for f in fields(Runtime) if f.name in given})
    if changes := {name: given.pop(name) for name in list(given) if name not in parameters}:
        # A list may be written as `2 3` or, as in YAML, `[2,3]`.
        changes = {k: f"[{','.join(v).strip('[]')}]" if isinstance(v, list) else v for k, v in changes.items()}
        given["config"] = recipe(given.get("config", parameters["config"].default or LABEL_FREE), changes)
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


def _parse(arguments: Sequence[str] | None) -> dict[str, Any]:
    parser = ArgumentParser(prog="landmark-retrieval", description=landmark_retrieval.__doc__.splitlines()[0])
    parser.add_argument("--version", action="version", version=version("landmark-retrieval"))
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name in landmark_retrieval.COMMANDS:
        command = getattr(landmark_retrieval, name)
        text = docstring_parser.parse(command.__doc__)
        sub = commands.add_parser(
            name,
            help=text.short_description,
            description=f"{text.short_description} {text.long_description or ''}",
            argument_default=SUPPRESS,
            allow_abbrev=False,
        )
        sub.add_argument("--json", action="store_true", default=False, help="Print the result as one JSON object.")
        for parameter, help_text in _documented(command):
            if parameter.name == "runtime":
                group = sub.add_argument_group("runtime")
                for option, option_help in _documented(Runtime):
                    _add_argument(group, option, option_help, positional=False)
            elif parameter.name == "config":
                _add_recipe(sub.add_argument_group("recipe"), parameter.default or LABEL_FREE)
            else:
                _add_argument(sub, parameter, help_text, parameter.kind is not parameter.KEYWORD_ONLY)
    given, unknown = parser.parse_known_args(arguments)
    if unknown:
        options = re.findall(r"--[\w.-]+", commands.choices[given.command].format_usage())
        hint = "".join(f" Did you mean {option}?" for option in get_close_matches(unknown[0], options, 1))
        parser.error(f"unrecognized arguments: {' '.join(unknown)}.{hint}")
    return vars(given)


def _documented(function: Callable[..., Any]) -> Iterator[tuple[inspect.Parameter, str]]:
    """Each parameter of a function or dataclass, with its help text."""
    texts = {p.arg_name: p.description for p in docstring_parser.parse(function.__doc__ or "").params}
    for name, parameter in inspect.signature(function, eval_str=True).parameters.items():
        has_default = parameter.default not in (parameter.empty, None, ()) and parameter.default is not False
        default = f" (default: {parameter.default})" if has_default else ""
        yield parameter, f"{texts.get(name) or ''}{default}".replace("%", "%%")


def _add_argument(parser: Any, parameter: inspect.Parameter, help_text: str, positional: bool) -> None:
    types = list(_leaves(parameter.annotation))
    choices = list(dict.fromkeys(value for value in types if isinstance(value, str)))
    options: dict[str, Any] = {"help": help_text}
    if bool in types:
        options["action"] = BooleanOptionalAction
    else:
        options["type"] = str if str in types else float if float in types else int if int in types else str
        options["choices"] = choices if choices and str not in types else None
        options["nargs"] = (types.count(float) or "+") if Sequence in types else None  # a box has four
    if positional:
        parser.add_argument(parameter.name, metavar=parameter.name.upper(), **options)
    else:
        spellings = dict.fromkeys([f"--{parameter.name}", f"--{parameter.name.replace('_', '-')}"])
        parser.add_argument(*spellings, required=parameter.default is parameter.empty, **options)


def _add_recipe(group: Any, default: str) -> None:
    """Values stay text here: `recipe` checks them, as it does a YAML file's."""
    names = ", ".join(recipe_names())
    group.add_argument(
        "--config", help=f"A YAML file, or one of {names} (default: {default}). Defaults below are paper's."
    )
    for section, section_help in _documented(Config):
        if not is_dataclass(section.annotation):
            group.add_argument(f"--{section.name}", help=section_help)
            continue
        for setting, help_text in _documented(section.annotation):  # type: ignore[arg-type]
            nargs = "+" if get_origin(setting.annotation) is tuple else None
            group.add_argument(f"--{section.name}.{setting.name}", nargs=nargs, metavar="X", help=help_text)


def _leaves(annotation: Any) -> Iterator[Any]:
    """The types and literal values in an annotation, and `Sequence` if it admits several values."""
    if get_origin(annotation) is None:
        yield annotation
    elif get_origin(annotation) in (tuple, list, Sequence):
        yield Sequence
    for argument in get_args(annotation):
        yield from [argument] if get_origin(annotation) is Literal else _leaves(argument)
