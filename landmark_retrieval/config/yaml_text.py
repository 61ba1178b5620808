"""YAML as people write it: `1e-5` is a number, and a key given twice is a mistake."""

import re
from typing import Any

import yaml

from landmark_retrieval.errors import UserError


class _Loader(yaml.SafeLoader):
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict:
        """PyYAML keeps the last of two equal keys, which would drop a whole section without a word."""
        keys = [key.value for key, _ in node.value]
        if repeated := [key for key in keys if keys.count(key) > 1]:
            raise yaml.YAMLError(f"it sets {repeated[0]} twice. Merge the two.")
        return super().construct_mapping(node, deep)


_Loader.add_implicit_resolver("tag:yaml.org,2002:float", re.compile(r"[-+]?[0-9.]*[0-9][eE][-+]?[0-9]+$"), None)


def parse_yaml(text: str, origin: object) -> Any:
    """Plain data. `origin` is for the message."""
    try:
        return yaml.load(text, _Loader)
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        raise UserError(f"{origin} is not valid YAML: {error}") from error
