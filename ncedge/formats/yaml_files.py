"""Reading the YAML files that users type."""

import json
import re
from collections.abc import Collection
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError
from ruamel.yaml.reader import ReaderError
from ruamel.yaml.resolver import VersionedResolver

from ncedge.errors import NcedgeError, UsageError

_MAX_BYTES = 100_000
_SLIPS = {  # what word processors, chats and Chinese keyboards leave in a line
    r"^ *\t": "it is indented with a tab; use spaces",
    r"^ *[\xa0\u3000]|^[^#:]*:[\xa0\u3000]": "it has a no-break or wide space; type a plain one",
    r"^\s*\w+\uff1a": "it has a wide colon; type a plain one and a space",
    r"^```": "remove the lines of backticks around the settings",
}


class _Untyped(VersionedResolver):
    """Scalars stay text for pydantic to type, so `1e-3` is a number and `010` is ten."""

    def add_version_implicit_resolver(self, version: Any, tag: str, regexp: Any, first: Any) -> None:
        if tag.endswith((":null", ":merge")):
            super().add_version_implicit_resolver(version, tag, regexp, first)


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
        if key not in known and str(key).lower() in spellings:
            raise UsageError(f"{origin}{key}: letter case matters; write {spellings[key.lower()]!r}")


def read_yaml(path: Path) -> dict[str, Any]:
    """Mappings and lists of text and None."""
    text = read_text(path)
    for number, typed in enumerate(text.split("\n"), 1):
        for slip, advice in _SLIPS.items():
            if re.search(slip, typed) and typed.partition("#")[0].strip():
                raise UsageError(f"{path}, line {number}: {advice}")
    yaml = YAML(typ="safe", pure=True)
    yaml.Resolver = _Untyped
    try:
        settings = yaml.load(text)
    except RecursionError:
        raise UsageError(f"{path} is nested too deeply") from None
    except ReaderError as error:
        raise UsageError(f"{path}: character {error.position} is not text; save the file as plain UTF-8") from None
    except MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        hint = "; write backslashes in single quotes" if "escape" in str(error.problem) else ""
        problem = re.sub(r'(?s)found duplicate key "(.*?)" with.*', r"\1 is given twice", str(error.problem))
        raise UsageError(f"{path}, line {line}: {problem}{hint}") from None
    except (KeyError, TypeError, ValueError):
        raise UsageError(f"{path}: a key is no plain text, or a value does not fit its `!!` tag") from None
    if not isinstance(settings or {}, dict):
        raise UsageError(f"{path}: expected lines of `key: value`, with a space after the colon")
    return settings or {}
