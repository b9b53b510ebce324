"""Telling which library an object is from, without importing any."""

import importlib
from functools import cache
from typing import Any

_CLASSES = {
    "pandas": ("Series", "DataFrame", "Index", "ExtensionArray"),
    "polars": ("Series", "DataFrame"),
    "pyarrow": ("Array", "ChunkedArray", "Table", "RecordBatch"),
    "xarray": ("DataArray", "Dataset"),
    "dask": ("Array",),
    "zarr": ("Array",),
    "torch": ("Tensor",),
    "cupy": ("ndarray",),
}

LABELED_LIBRARIES = frozenset({"pandas", "polars", "pyarrow", "xarray"})
"""Their adapters define `read_array`, `split_key_columns` and `read_keys`."""

_GROUPED = (
    "Pass the ungrouped columns, and the keys as by=, as in fit_line(t['x'], t['y'], by=t['key'])."
)
_UNSUPPORTED_CLASSES = {
    ("pandas", "BaseGroupBy"): _GROUPED,
    ("pandas", "BaseWindow"): "Aggregate it first, as with .mean(), or pass the column itself.",
    ("polars", "GroupBy"): _GROUPED,
    ("polars", "LazyGroupBy"): f"Call .collect() on the table. {_GROUPED}",
    ("polars", "LazyFrame"): "Call .collect() first.",
    ("polars", "Expr"): "Pass the column itself, as in table['y'].",
    ("xarray", "GroupBy"): "Pass the ungrouped DataArray, and the keys as by=.",
    ("xarray", "DataTree"): "Pass one of its variables.",
    ("dask", "FrameBase"): "Call .compute(), or .to_dask_array(lengths=True) and pass axis=0.",
    ("dask", "GroupBy"): f"Call .compute() on the table. {_GROUPED}",
    ("zarr", "Group"): "Pass one of its arrays, or open it with xarray.open_zarr.",
    ("netCDF4", "Dataset"): "Pass one of its variables.",
    ("scipy", "_spbase"): "Call .toarray() first.",
    ("builtins", "dict"): "Pass a pandas Series or DataFrame to keep its keys as labels.",
}
"""Objects that are mistaken for arrays, by package and base class, each with a hint."""


@cache
def _find_conversion_hint(cls: type) -> str | None:
    for base in cls.__mro__:
        if hint := _UNSUPPORTED_CLASSES.get((base.__module__.partition(".")[0], base.__name__)):
            return hint
    # As a plain array, another library's table would be fitted along its rows.
    return "Convert it to a pandas or polars table." if hasattr(cls, "columns") else None


def check_array_like(name: str, data: Any) -> None:
    """Raise for an object that NumPy would convert wrongly, or with an obscure error."""
    if hint := _find_conversion_hint(data.__class__):
        package = type(data).__module__.partition(".")[0]
        kind = f"{package} {type(data).__name__}".removeprefix("builtins ")
        raise TypeError(f"{name} is a {kind}, not an array or a supported table. {hint}")


@cache
def _library_of(cls: type) -> str | None:
    for base in cls.__mro__:
        package = base.__module__.partition(".")[0]
        if base.__name__ in _CLASSES.get(package, ()):
            return package
    return None


def library(data: Any) -> str | None:
    """The name of the library whose array or table `data` is; None for NumPy, JAX and the rest."""
    return _library_of(data.__class__)


def is_lazy(data: Any) -> bool:
    return library(data) == "dask"


def is_tensor(data: Any) -> bool:
    return library(data) in ("torch", "cupy")


@cache
def adapter(name: str) -> Any:
    """The module of this package that speaks to a library, and so imports it."""
    return importlib.import_module(f"jaxfit.interop.{name}")
