"""Reading the YAML files that users type."""

import json
import re
from collections.abc import Collection
from pathlib import Path
from typing import Any

import yaml

from ncedge.errors import NcedgeError, UsageError

_MAX_BYTES = 100_000
_MAX_VALUES = 10_000  # after aliases are expanded
_SLIPS = {  # what word processors, chats and Chinese keyboards leave in a line
    r"^ *\t": "it is indented with a tab; use spaces",
    r"^ *[\xa0\u3000]|^[^#:]*:[\xa0\u3000]": "it has a no-break or wide space; type a plain one",
    r"^\s*\w+\uff1a": "it has a wide colon; type a plain one and a space",
    r"^```": "remove the lines of backticks around the settings",
}


def read_text(path: Path) -> str:
    """A settings file in UTF-8, -16 or -32, with plain line ends."""
    if not path.is_file():
        raise NcedgeError(f"{path}: no such file")
    if path.stat().st_size > _MAX_BYTES:
        raise UsageError(f"{path} is larger than {_MAX_BYTES // 1000} kB")
    try:
        return path.read_text(json.detect_encoding(path.read_bytes()))
    except UnicodeDecodeError as error:
        raise UsageError(f"{path}: byte {error.start} is not UTF-8 text; save it as UTF-8") from None


def check_case(given: object, known: Collection[str], origin: str) -> None:
    """Refuse a key of a mapping that is a known one in other letters, where it would pass for a new one."""
    spellings = {name.lower(): name for name in known}
    for key in given if isinstance(given, dict) else ():
        if key not in known and key.lower() in spellings:
            raise UsageError(f"{origin}{key}: letter case matters; write {spellings[key.lower()]!r}")


def read_yaml(path: Path) -> dict[str, Any]:
    """Scalars stay text for pydantic to type, so `1e-3` is a number and `010` is ten."""
    text = read_text(path)
    for number, typed in enumerate(text.split("\n"), 1):
        for slip, advice in _SLIPS.items():
            if re.search(slip, typed) and typed.partition("#")[0].strip():
                raise UsageError(f"{path}, line {number}: {advice}")
    budget = iter(range(_MAX_VALUES))

    def value(node: yaml.Node) -> Any:
        if next(budget, None) is None:
            raise UsageError(f"{path} expands to more than {_MAX_VALUES} values")
        if isinstance(node, yaml.ScalarNode):
            return None if node.tag.endswith(":null") else node.value
        if isinstance(node, yaml.SequenceNode):
            return [value(item) for item in node.value]
        mapping = {}
        for key, item in node.value:
            if (name := str(value(key))) in mapping:
                raise UsageError(f"{path}, line {key.start_mark.line + 1}: {name} is given twice")
            mapping[name] = value(item)
        return mapping

    try:
        root = yaml.compose(text, yaml.SafeLoader)
        settings = root and value(root)
    except RecursionError:
        raise UsageError(f"{path} is nested too deeply") from None
    except yaml.reader.ReaderError as error:
        raise UsageError(f"{path}: character {error.position} is not text; save the file as plain UTF-8") from None
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        hint = "; write backslashes in single quotes" if "escape" in str(error.problem) else ""
        raise UsageError(f"{path}, line {line}: {error.problem}{hint}") from None
    if not isinstance(settings or {}, dict):
        raise UsageError(f"{path}: expected lines of `key: value`, with a space after the colon")
    return settings or {}
