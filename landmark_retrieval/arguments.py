"""The command line's grammar and help, built from the signatures and docstrings of the functions in `commands`."""

import inspect
import re
from argparse import SUPPRESS, ArgumentParser, ArgumentTypeError, BooleanOptionalAction
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict
from difflib import get_close_matches
from typing import Any, Literal, get_args, get_origin

import docstring_parser

import landmark_retrieval
from landmark_retrieval.config import Config, Runtime, recipe, recipe_names
from landmark_retrieval.config.recipes import LABEL_FREE, SECTIONS
from landmark_retrieval.errors import UserError

_PROGRAM = "landmark-retrieval"
_MODEL = "model", "image", "init", "whitening", "seed"
_TRAINING = *_MODEL, "train", "mining", "loss", "validation"
# The commands that take a recipe's settings as options, and the sections that their help lists.
_LISTED_SECTIONS = {"init": _MODEL, "extract": _MODEL, "train": _TRAINING, "demo": ()}


def parse(arguments: Sequence[str]) -> tuple[str, dict[str, Any]]:
    """The command's name, and the options that were given. Only that command's grammar is built."""
    if not arguments or arguments[0] not in landmark_retrieval.COMMANDS:
        _overview("--version" in arguments).parse_args(arguments)  # prints help, the version or an error; exits
    name, *words = arguments
    parser = _command_parser(name, words)
    given, unknown = parser.parse_known_args(_with_underscores(words))
    if unknown:
        options = re.findall(r"--[\w.-]+", parser.format_help())
        hint = "".join(f" Did you mean {option}?" for option in get_close_matches(unknown[0], options, 1))
        parser.error(f"unrecognized arguments: {' '.join(unknown)}.{hint}")
    return name, vars(given)


def default_recipe(command: Callable[..., Any]) -> str:
    return inspect.signature(command).parameters["config"].default or LABEL_FREE


def _with_underscores(words: list[str]) -> list[str]:
    """`--batch-size` is `--batch_size`. After `--` there are no options."""
    end = words.index("--") if "--" in words else len(words)
    option = re.compile(r"^(--(?:no-)?)([\w.-]+)(?==|$)")
    return [option.sub(lambda at: at[1] + at[2].replace("-", "_"), word) for word in words[:end]] + words[end:]


def _overview(with_version: bool) -> ArgumentParser:
    parser = ArgumentParser(prog=_PROGRAM, description=landmark_retrieval.__doc__.splitlines()[0])
    parser.add_argument("--version", action="version", version=_version() if with_version else "")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name in landmark_retrieval.COMMANDS:
        commands.add_parser(name, help=getattr(landmark_retrieval, name).__doc__.splitlines()[0])
    return parser


def _version() -> str:
    from importlib.metadata import version  # here, so that help does not wait for it

    return version(_PROGRAM)


def _command_parser(name: str, words: list[str]) -> ArgumentParser:
    command = getattr(landmark_retrieval, name)
    text = docstring_parser.parse(command.__doc__)
    parser = ArgumentParser(
        prog=f"{_PROGRAM} {name}",
        description=f"{text.short_description} {text.long_description or ''}",
        argument_default=SUPPRESS,
        allow_abbrev=False,
    )
    usage = []
    for parameter, help_text in _documented(command):
        if parameter.name == "runtime":
            group = parser.add_argument_group("runtime")
            for option, option_help in _documented(Runtime):
                _add_option(group, option, option_help)
        elif parameter.name == "config" and name in _LISTED_SECTIONS:
            _add_recipe(parser, default_recipe(command), _LISTED_SECTIONS[name], bool({"-h", "--help"} & set(words)))
        elif parameter.kind is parameter.KEYWORD_ONLY:
            _add_option(parser, parameter, help_text)
            usage += [f"--{parameter.name} {parameter.name.upper()}"] if parameter.default is parameter.empty else []
        else:
            grammar = _grammar(parameter)
            if (name, parameter.name) == ("evaluate", "name") and any(word.startswith("--config") for word in words):
                grammar |= {"nargs": "*", "default": []}  # the recipe may name the benchmark
            parser.add_argument(parameter.name, metavar=parameter.name.upper(), help=help_text, **grammar)
            usage.append(parameter.name.upper() + ("..." if grammar["nargs"] else ""))
    parser.add_argument("--json", action="store_true", help="Print the result as one JSON object.")
    parser.add_argument(
        "--import",
        action="append",
        metavar="CODE",
        help="Import this module or .py file first, for a model that has a head or backbone from it. For a model that "
        "was made from your own network, name its function or class too: my_nets.py:name."
        if "runtime" in inspect.signature(command).parameters or name == "export"
        else SUPPRESS,
    )
    parser.usage = f"%(prog)s {' '.join(usage)} [options]"
    return parser


def _documented(function: Callable[..., Any], values: Any = None) -> Iterator[tuple[inspect.Parameter, str]]:
    """Each parameter of a function or dataclass, with its help text. `values` take the place of its defaults."""
    texts = {p.arg_name: p.description for p in docstring_parser.parse(function.__doc__ or "").params}
    for name, parameter in inspect.signature(function, eval_str=True).parameters.items():
        value = values[name] if values else parameter.default
        is_shown = value not in (parameter.empty, None, (), {}) and (bool(values) or value is not False)
        default = " ".join(map(str, value)) if isinstance(value, tuple) else str(value)
        default = default.lower() if isinstance(value, bool) else default
        yield parameter, ((texts.get(name) or "") + (f" (default: {default})" if is_shown else "")).replace("%", "%%")


def _add_option(parser: Any, parameter: inspect.Parameter, help_text: str) -> None:
    required = parameter.default is parameter.empty
    parser.add_argument(f"--{parameter.name}", required=required, help=help_text, **_grammar(parameter))


def _grammar(parameter: inspect.Parameter) -> dict[str, Any]:
    """How argparse is to read a parameter, from its annotation."""
    types = list(_leaves(parameter.annotation))
    if bool in types:
        return {"action": BooleanOptionalAction}
    if Mapping in types:
        return {"type": _mapping, "metavar": "YAML"}
    choices = list(dict.fromkeys(value for value in types if isinstance(value, str)))
    return {
        "type": next((kind for kind in (str, float, int) if kind in types), str),
        "choices": choices if choices and str not in types else None,
        "nargs": (types.count(float) or "+") if Sequence in types else None,  # a box has four
    }


def _mapping(text: str) -> dict[str, Any]:
    from landmark_retrieval.config.yaml_text import parse_yaml

    try:
        options = parse_yaml(text, repr(text))
    except UserError as error:
        raise ArgumentTypeError(str(error)) from error
    if not isinstance(options, dict):
        raise ArgumentTypeError(f"write options as '{{name: value, other: value}}', not {text!r}")
    return options


def _add_recipe(parser: ArgumentParser, default: str, listed: Sequence[str], with_defaults: bool) -> None:
    """Values stay text here: `recipe` checks them, as it does a YAML file's."""
    values = asdict(recipe(default)) if with_defaults else {}
    group = parser.add_argument_group("recipe", f"Settings override the recipe's. The defaults are {default}'s.")
    group.add_argument("--config", help=f"A YAML file, or one of {', '.join(recipe_names())} (default: {default}).")
    for section, section_help in _documented(Config, values):
        is_listed = section.name in listed
        if section.name not in SECTIONS:
            group.add_argument(f"--{section.name}", metavar="X", help=section_help if is_listed else SUPPRESS)
        elif section.name in _TRAINING:
            for setting, help_text in _documented(SECTIONS[section.name], values.get(section.name)):
                option = f"--{section.name}.{setting.name}"
                nargs = "+" if get_origin(setting.annotation) is tuple else None
                group.add_argument(option, nargs=nargs, metavar="X", help=help_text if is_listed else SUPPRESS)


def _leaves(annotation: Any) -> Iterator[Any]:
    """The types and literal values in an annotation, with `Sequence` or `Mapping` if it admits several values."""
    if (origin := get_origin(annotation)) is None:
        yield annotation
    elif origin in (tuple, list, Sequence, Mapping):
        yield Mapping if origin is Mapping else Sequence
    for argument in get_args(annotation):
        yield from [argument] if origin is Literal else _leaves(argument)
