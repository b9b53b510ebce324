"""Options that go by the names of parameters."""

import numbers
from collections.abc import Mapping
from typing import Any


def bound_key(end: int, name: str) -> str:
    """What `Series.given`, and so any message, calls a lower (0) or upper (1) bound."""
    return f"bounds[{name!r}][{end}]"


def read_bounds(bounds: Any, names: tuple[str, ...]) -> dict[str, Any]:
    """The entries of `Series.given` for a caller's `bounds`."""
    given: dict[str, Any] = {}
    for name, pair in by_name("bounds", bounds, names, "(0, None)").items():
        if not isinstance(pair, tuple | list) or len(pair) != 2:
            raise TypeError(
                f"bounds[{name!r}] must be a pair (lower, upper), with None for no bound, not"
                f" {pair!r}."
            )
        if all(isinstance(end, numbers.Real) for end in pair) and not pair[0] <= pair[1]:
            raise ValueError(f"bounds[{name!r}] must have the lower bound first, not {pair!r}.")
        given |= {bound_key(i, name): end for i, end in enumerate(pair) if end is not None}
    return given


def by_name(option: str, entries: Any, names: tuple[str, ...], example: str) -> Mapping[str, Any]:
    """An option that is a dict, with some of `names` as its keys."""
    if entries is None:
        return {}
    if not isinstance(entries, Mapping):
        raise TypeError(
            f"{option} must be a dict by name, as in {option}={{{names[0]!r}: {example}}}, not a"
            f" {type(entries).__name__}."
        )
    for name in entries:
        if name not in names:
            raise ValueError(
                f"{option} names {name!r}, but takes only {', '.join(map(repr, names))}."
            )
    return entries
