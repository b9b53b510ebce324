"""Capturing the state of a Python function: its code, globals and closure."""

import io
import sys
import sysconfig
from collections.abc import Hashable
from contextlib import suppress
from functools import partial
from pathlib import Path
from types import FunctionType, MethodType
from typing import Any


def _is_user_function(function: FunctionType) -> bool:
    """Whether `function` is defined outside the standard library and the installed packages."""
    filename = getattr(sys.modules.get(function.__module__), "__file__", None)
    if filename is None or function.__module__.partition(".")[0] == "jaxfit":
        return False
    path = Path(filename)
    installed = {"site-packages", "dist-packages"} & set(path.parts)
    return not installed and not path.is_relative_to(sysconfig.get_path("stdlib"))


def return_argument(value: Any) -> Any:
    return value


def take_snapshot(value: Any) -> bytes | None:
    """Pickle `value`, with every user function in it by value. None if it can't be pickled."""
    import cloudpickle

    copies: dict[FunctionType, FunctionType] = {}

    class SnapshotPickler(cloudpickle.Pickler):
        def reducer_override(self, item: Any) -> Any:
            if not isinstance(item, FunctionType) or not _is_user_function(item):
                return super().reducer_override(item)
            if item in copies.values():
                return super().reducer_override(item)
            # cloudpickle stores an importable function by name, but its copy by value.
            if item not in copies:
                copy = copies[item] = FunctionType(
                    item.__code__, item.__globals__, None, item.__defaults__, item.__closure__
                )
                copy.__kwdefaults__, copy.__dict__ = item.__kwdefaults__, item.__dict__
            return return_argument, (copies[item],)

    buffer = io.BytesIO()
    try:
        SnapshotPickler(buffer).dump(value)
    except Exception:  # An object's __reduce__ may raise any exception.
        return None
    return buffer.getvalue()


def compute_code_key(value: Any, depth: int = 3) -> Hashable:
    """A cheap key for the code that a callable runs, and the scalars that may select its branches.

    It follows closures, defaults and globals to `depth` levels.
    """
    if type(value) in (bool, int, str, type(None)):
        return value
    if type(value) is float:
        return value.hex()
    code: Any = type(value)
    if isinstance(value, FunctionType):
        code = value.__code__
        members = [*(value.__defaults__ or ()), *(value.__kwdefaults__ or {}).values()]
        members += [value.__globals__.get(name) for name in code.co_names]
        for cell in value.__closure__ or ():
            with suppress(ValueError):  # The cell is empty.
                members.append(cell.cell_contents)
    elif isinstance(value, partial):
        members = [value.func, *value.args, *value.keywords.values()]
    elif isinstance(value, MethodType):
        members = [value.__func__, value.__self__]
    elif callable(value) and hasattr(value, "__wrapped__"):
        members = [value.__wrapped__]
    else:
        members = []
    return code, *(compute_code_key(member, depth - 1) for member in members if depth)
