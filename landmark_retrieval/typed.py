"""JSON values as the types that the code expects, so that a damaged file is refused where it is read."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import fields, is_dataclass
from types import UnionType
from typing import Any, Literal, get_args, get_origin


def typed(kind: Any, value: Any, name: str = "it") -> Any:
    """`value` as a `kind`: a dataclass, dictionary, sequence, union or plain type. Otherwise a ValueError."""
    origin, arguments = get_origin(kind), get_args(kind)
    if origin is UnionType:
        for option in arguments:
            with suppress(ValueError):
                return typed(option, value, name)
    elif isinstance(kind, type) and is_dataclass(kind) and isinstance(value, dict):
        return kind(**{field.name: typed(field.type, value.get(field.name, ...), field.name) for field in fields(kind)})
    elif origin is dict and isinstance(value, dict):
        return {key: typed(arguments[1], item, name) for key, item in value.items()}
    elif origin in (list, tuple, Sequence) and isinstance(value, list | tuple):
        return (tuple if origin is tuple else list)(typed(arguments[0], item, name) for item in value)
    elif (origin is Literal and value in arguments) or type(value) is kind or (kind is float and type(value) is int):
        return value
    raise ValueError(f"{name} is missing" if value is ... else f"{name} cannot be {value!r:.40}")
