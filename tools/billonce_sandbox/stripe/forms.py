"""Parses form-encoded parameters into typed values."""

import re
from collections.abc import Callable
from typing import Any
from urllib.parse import parse_qsl

from billonce_sandbox.stripe.wire import Json, build_400_error

_NAME = re.compile(r"[^\[\]]+(\[[^\[\]]*\]){0,3}")
_INTEGER = re.compile(r"-?[0-9]{1,30}")

Reader = Callable[[str, Any], Any]


def parse_form(form: bytes) -> Json:
    """Turn `a=1&b[c]=2` into a dictionary."""
    try:
        pairs = parse_qsl(form.decode(), keep_blank_values=True, max_num_fields=1000)
    except ValueError as error:
        raise build_400_error(f"Invalid form: {error}") from None
    fields: Json = {}
    for full_name, value in pairs:
        if not _NAME.fullmatch(full_name):
            raise build_400_error(
                f"Received unknown parameter: {full_name}", "parameter_unknown", full_name
            )
        name, *keys = full_name.replace("]", "").split("[")
        inner = fields
        for key in keys:
            if not isinstance(inner := inner.setdefault(name, {}), dict):
                raise build_400_error(f"Invalid object: {name}", param=name)
            name = key or str(len(inner))
        inner[name] = value
    return fields


def build_text_parser(max_length: int = 5000, *, may_be_empty: bool = False) -> Reader:
    def parse_text(name: str, value: Any) -> str:
        if not isinstance(value, str) or len(value) > max_length:
            raise build_400_error(
                f"Invalid string: {name} holds up to {max_length} characters", param=name
            )
        if not value and not may_be_empty:
            raise build_400_error(f"{name} cannot be empty.", "parameter_invalid_empty", name)
        return value

    return parse_text


def build_choice_parser(choices: Json) -> Reader:
    def parse_choice(name: str, value: Any) -> Any:
        if not isinstance(value, str) or value not in choices:
            raise build_400_error(
                f"Invalid {name}: must be one of {', '.join(choices)}", param=name
            )
        return choices[value]

    return parse_choice


def build_enum_parser(*names: str) -> Reader:
    return build_choice_parser({name: name for name in names})


BOOLEANS = {"true": True, "True": True, "false": False, "False": False}
boolean = build_choice_parser(BOOLEANS)


def parse_integer(name: str, value: Any) -> int:
    if not isinstance(value, str) or not _INTEGER.fullmatch(value):
        raise build_400_error(f"Invalid integer: {value}", "parameter_invalid_integer", name)
    return int(value)


def parse_positive_integer(name: str, value: Any) -> int:
    if (number := parse_integer(name, value)) < 1:
        raise build_400_error(f"{name} must be at least 1.", "parameter_invalid_integer", name)
    return number


def parse_page_limit(name: str, value: Any) -> int:
    if (number := parse_positive_integer(name, value)) > 100:
        raise build_400_error(f"{name} must be at most 100.", "parameter_invalid_integer", name)
    return number


def parse_string_array(name: str, value: Any) -> list[str]:
    if not isinstance(value, dict) or not all(key.isdigit() for key in value):
        raise build_400_error(f"Invalid array: {name}", param=name)
    return [build_text_parser()(name, item) for item in value.values()]


def build_array_parser(reader: Reader, max_length: int) -> Reader:
    def parse_array(name: str, value: Any) -> list[Any]:
        if not isinstance(value, dict) or not all(key.isdigit() for key in value):
            raise build_400_error(f"Invalid array: {name}", param=name)
        if len(value) > max_length:
            raise build_400_error(
                f"Invalid array: {name} holds up to {max_length} items", param=name
            )
        return [reader(f"{name}[{key}]", item) for key, item in value.items()]

    return parse_array


def require_param(fields: Json, name: str, param: str | None = None) -> None:
    if name not in fields:
        param = param or name
        raise build_400_error(f"Missing required param: {param}.", "parameter_missing", param)


def parse_fields(name: str, value: Any, readers: dict[str, Reader]) -> Json:
    if not isinstance(value, dict):
        raise build_400_error(f"Invalid object: {name}", param=name)
    if unknown := [f"{name}[{key}]" for key in value if key not in readers]:
        raise build_400_error(
            f"Received unknown parameter: {unknown[0]}", "parameter_unknown", unknown[0]
        )
    return {key: readers[key](f"{name}[{key}]", inner) for key, inner in value.items()}


def parse_created_range(name: str, value: Any) -> Json:
    bounds = {"gte": value, "lte": value} if isinstance(value, str) else value
    return parse_fields(name, bounds, dict.fromkeys(("gt", "gte", "lt", "lte"), parse_integer))


def build_object_parser(readers: dict[str, Reader], required: str | None = None) -> Reader:
    def parse_object(name: str, value: Any) -> Json:
        fields = parse_fields(name, value, readers)
        if required:
            require_param(fields, required, f"{name}[{required}]")
        return fields

    return parse_object


def parse_metadata(name: str, value: Any) -> dict[str, str] | None:
    """An empty string parses as None, which removes every key."""
    if value == "":
        return None
    if not isinstance(value, dict) or not all(isinstance(item, str) for item in value.values()):
        raise build_400_error("Invalid object: metadata", param=name)
    if len(value) > 50 or any(len(key) > 40 or len(item) > 500 for key, item in value.items()):
        raise build_400_error(
            "Metadata holds 50 keys of 40 characters, with values of 500.", param=name
        )
    return value
