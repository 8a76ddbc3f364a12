"""Nested tables as dotted keys, and back."""

from collections.abc import Iterator, Mapping
from typing import Any


def dotted(table: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in table.items():
        if isinstance(value, Mapping):
            yield from dotted(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def with_keys(table: Mapping[str, Any], keys: Mapping[str, Any]) -> dict[str, Any]:
    """A copy in which these dotted keys are set."""
    changed = dict(table)
    for key, value in keys.items():
        first, _, rest = key.partition(".")
        inner = changed.get(first)
        inner = inner if isinstance(inner, Mapping) else {}
        changed[first] = with_keys(inner, {rest: value}) if rest else value
    return changed
