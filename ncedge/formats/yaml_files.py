"""Reading the YAML files that users type."""

from pathlib import Path
from typing import Any

import yaml

from ncedge.errors import NcedgeError, UsageError

_MAX_BYTES = 100_000
_MAX_VALUES = 10_000  # after aliases are expanded


def read_yaml(path: Path) -> dict[str, Any]:
    """Scalars stay text for pydantic to type, so `1e-3` is a number and `010` is ten."""
    if not path.is_file():
        raise NcedgeError(f"{path}: no such file")
    if path.stat().st_size > _MAX_BYTES:
        raise UsageError(f"{path} is larger than {_MAX_BYTES // 1000} kB")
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
        root = yaml.compose(path.read_bytes(), yaml.SafeLoader)
        settings = root and value(root)
    except RecursionError:
        raise UsageError(f"{path} is nested too deeply") from None
    except yaml.reader.ReaderError as error:
        raise UsageError(f"{path}: byte {error.position} is not UTF-8 text; save it as UTF-8") from None
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        hint = "; write backslashes in single quotes" if "escape" in str(error.problem) else ""
        raise UsageError(f"{path}, line {line}: {error.problem}{hint}") from None
    if not isinstance(settings or {}, dict):
        raise UsageError(f"{path}: expected lines of `key: value`, with a space after the colon")
    return settings or {}
