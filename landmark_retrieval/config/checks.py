"""Checks that the settings share."""

import json
import math
from dataclasses import field, fields
from typing import Any, Literal, get_args, get_origin

from landmark_retrieval.errors import UserError

Options = dict[str, Any]
"""A part's own keyword arguments. They are saved with a model or a run, so they must be JSON values."""


def no_options() -> Any:
    return field(default_factory=dict, hash=False)


def require(condition: object, message: str) -> None:
    if not condition:
        raise UserError(message)


def check_fields(section: Any, prefix: str, **minimums: float) -> None:
    """Check a frozen dataclass's choices and lower bounds, and turn the lists of JSON and YAML into tuples."""
    for each in fields(section):
        name, value = each.name, getattr(section, each.name)
        if isinstance(value, list):
            object.__setattr__(section, name, value := tuple(value))
        require(value is not None or each.default is None, f"{prefix}{name} has no value. Give one, or leave it out.")
        if get_origin(each.type) is Literal:
            choices = get_args(each.type)
            require(value in choices, f"{prefix}{name} must be one of {choices}, not {value!r}.")
        if isinstance(value, dict):
            try:
                object.__setattr__(section, name, json.loads(json.dumps(value)))
            except (TypeError, ValueError) as error:
                raise UserError(f"{prefix}{name} may hold only numbers, text, lists and mappings: {error}.") from error
        if name in minimums and value is not None:
            values = value if isinstance(value, tuple) else (value,)
            in_range = values and all(minimums[name] <= number < math.inf for number in values)
            require(in_range, f"{prefix}{name} must be {minimums[name]} or more, not {value}.")
