"""Checking a document against its schema, and saying in one line what is wrong with it."""

import difflib
from collections.abc import Callable, Iterator
from typing import Any, TypeVar, get_args

from pydantic import BaseModel, ValidationError

from ncedge.errors import NcedgeError, UsageError

M = TypeVar("M", bound=BaseModel)


def as_option(keys: list[str]) -> str:
    return f"--{keys[0].replace('_', '-')}" if keys else ""


def checked(
    schema: type[M],
    given: Any,
    origin: object = "",
    *,
    raises: type[NcedgeError] = UsageError,
    place: Callable[[list[str]], str] = ".".join,
    table: Callable[[list[str]], type[BaseModel] | None] = lambda _: None,
    context: Any = None,
) -> M:
    """`given` as a `schema`, or an error that reads "origin: keys: what is wrong".

    Args:
        place: Names the keys that lead to the mistake, such as `as_option`.
        table: The schema that an unknown key lies in, where the annotations do not tell.
        context: For the schema's validators.
    """
    try:
        return schema.model_validate(given, context=context)
    except ValidationError as error:  # a misspelt key also leaves the right one missing
        problem = min(error.errors(), key=lambda found: found["type"] != "extra_forbidden")
    keys = [str(key) for key in problem["loc"] if key != "[key]"]
    message = problem["msg"].removeprefix("Value error, ")
    if problem["type"] == "extra_forbidden":
        known = (table(keys) or _table_of(schema, keys)).model_fields
        message = f"unknown key; the nearest is {difflib.get_close_matches(keys[-1].lower(), known, 1, 0)[0]!r}"
    elif problem["type"] in ("dict_type", "model_type") and raises is UsageError:  # it was typed
        message = "expected indented lines of `key: value` under it"
    elif isinstance(problem["input"], (str, int, float)):
        message += f", not {problem['input']!r:.100}"
    raise raises(": ".join(filter(None, [str(origin), place(keys), message])))


def _table_of(schema: type[BaseModel], keys: list[str]) -> type[BaseModel]:
    for key in keys[:-1]:
        if field := schema.model_fields.get(key):
            schema = next(_schemas_in(field.annotation), schema)
    return schema


def _schemas_in(annotation: Any) -> Iterator[type[BaseModel]]:
    if hasattr(annotation, "model_fields"):
        yield annotation
    for argument in get_args(annotation):
        yield from _schemas_in(argument)
