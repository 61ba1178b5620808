"""Checks that the settings share."""

import math
from dataclasses import fields
from typing import Any, Literal, get_args, get_origin

from landmark_retrieval.errors import UserError


def require(condition: object, message: str) -> None:
    if not condition:
        raise UserError(message)


def check_fields(section: Any, prefix: str, **minimums: float) -> None:
    """Check a frozen dataclass's choices and lower bounds, and turn the lists of JSON and YAML into tuples."""
    for field in fields(section):
        name, value = field.name, getattr(section, field.name)
        if isinstance(value, list):
            object.__setattr__(section, name, value := tuple(value))
        require(value is not None or field.default is None, f"{prefix}{name} has no value. Give one, or leave it out.")
        if get_origin(field.type) is Literal:
            choices = get_args(field.type)
            require(value in choices, f"{prefix}{name} must be one of {choices}, not {value!r}.")
        if name in minimums and value is not None:
            values = value if isinstance(value, tuple) else (value,)
            in_range = values and all(minimums[name] <= number < math.inf for number in values)
            require(in_range, f"{prefix}{name} must be {minimums[name]} or more, not {value}.")
