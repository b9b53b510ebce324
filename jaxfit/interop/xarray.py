"""DataArrays in, and DataArrays or a Dataset out."""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from jaxfit.batch.arrays import fill_masked
from jaxfit.batch.cf_encoding import find_fill_values, read_fill_values
from jaxfit.interop import pandas as tables
from jaxfit.interop.conversion import LabeledArray, convert_argument, convert_numbers
from jaxfit.interop.labels import Dimension, Index, Labels, have_same_labels
from jaxfit.interop.libraries import check_array_like, is_lazy, library


def _get_indexes(data: xr.DataArray | xr.Dataset) -> dict[Hashable, pd.Index]:
    """The labels of each indexed dimension. `data.indexes` raises for a non-pandas index."""
    return {
        name: tables.create_index(
            index.index if isinstance(index, xr.indexes.PandasIndex) else data[name].to_numpy()
        )
        for name, index in data.xindexes.items()
        if name in data.dims and data.coords.variables[name].ndim == 1
    }


def _mask_fill_values(data: xr.DataArray) -> xr.DataArray:
    """xarray moves `_FillValue` out of `attrs` when it decodes, so these gaps are still numbers."""
    if data.dtype.kind not in "iuf" or not (fill_values := read_fill_values(data.attrs)):
        return data
    gaps = xr.apply_ufunc(
        find_fill_values, data, kwargs={"fill_values": fill_values}, dask="allowed"
    )
    return data.where(~gaps)


def read_array(name: str, data: xr.DataArray | xr.Dataset) -> LabeledArray:
    if isinstance(data, xr.Dataset):
        if name != "predictors":
            raise TypeError(
                f"{name} is a Dataset. Pick one of its variables {tuple(data.data_vars)}, or stack"
                " them with .to_dataarray()."
            )
        for key, variable in data.items():
            convert_numbers(f"{name} (the variable {key!r})", variable)
        data = data.map(_mask_fill_values, keep_attrs=False)
        data = data.to_dataarray("predictor").transpose(..., "predictor")
    masked = _mask_fill_values(data)
    values = masked.data
    if library(values) not in ("dask", "pandas") and type(values) is not np.ndarray:
        values = masked.to_numpy()
    indexes = tuple(map(_get_indexes(data).get, data.dims))
    return convert_argument(name, values)._replace(indexes=indexes, dims=data.dims, coords=data)


def split_key_columns(by: xr.DataArray | xr.Dataset) -> list[tuple[Any, Any]]:
    return list(by.items()) if isinstance(by, xr.Dataset) else [(by.name, by)]


def read_keys(column: xr.DataArray) -> LabeledArray:
    if column.ndim != 1:
        return LabeledArray(column.to_numpy())
    keys = tables.create_index(_mask_fill_values(column).to_numpy()).rename(column.name)
    return LabeledArray(keys, (_get_indexes(column).get(column.dims[0]),))


def check_auxiliary_indexes(name: str, data: Any, owner: str, owner_data: Any) -> None:
    """Raise if an index that is not a dimension's, such as an `NDPointIndex`, differs."""
    for key in data.xindexes.keys() - set(data.dims):
        if key in owner_data.xindexes and not set(data[key].dims) & set(data.xindexes):
            own, expected = data[key].variable, owner_data[key].variable
            if not own.broadcast_equals(expected):
                raise ValueError(
                    f"The coordinate {key!r} of {name} differs from that of {owner}, and its index"
                    f" can't align them. Put {name} in the order of {owner}."
                )


def are_identical(a: xr.Dataset, b: xr.Dataset) -> bool:
    """Whether two sets of coordinates have the same values, attributes and dtypes."""
    return a.identical(b) and a.coords.dtypes == b.coords.dtypes


def get_coordinate(name: str, key: str, y: xr.DataArray) -> xr.DataArray:
    if key not in y.coords and key not in y.dims:
        raise ValueError(f"{name}={key!r} is not among the coordinates of y, {tuple(y.coords)}.")
    return y[key]


def find_sample_axis(
    y: xr.DataArray, axis: Any, argument_name: str, arguments: Sequence[Any]
) -> Any:
    """The axis of y that `axis` names, or else the one that `arguments` run along."""
    if axis is not None:
        if isinstance(axis, str) and axis not in y.dims:
            raise ValueError(f"axis={axis!r} is not among the dimensions of y, {y.dims}.")
        return y.get_axis_num(axis) if isinstance(axis, str) else axis
    dims = list(y.dims)
    for data in arguments:
        if library(data) is None:
            check_array_like(argument_name, data)
        if library(data) == "xarray":
            dims = [dim for dim in dims if dim in data.dims]
        elif (name := getattr(getattr(data, "index", data), "name", None)) in dims:
            dims = [name]
        elif len(dims) > 1:
            dims = [dim for dim in dims if y.sizes[dim] in np.shape(data)]
    if len(dims) != 1 and y.ndim > 1:
        raise ValueError(
            f"x doesn't tell which of y's dimensions {dict(y.sizes)} holds the samples. Name it,"
            f" as in axis={(dims or y.dims)[0]!r}."
        )
    return y.get_axis_num(dims[0]) if dims else -1


def _along(dim: Hashable, index: Index) -> xr.Coordinates:
    index = tables.create_index(index)
    if not isinstance(index, pd.MultiIndex):
        return xr.Coordinates({dim: index.rename(dim)})
    return xr.Coordinates.from_pandas_multiindex(index, dim)


def _free(name: Hashable, taken: Sequence[Hashable]) -> Hashable:
    return _free(f"{name}_", taken) if name in taken else name


def attach_coordinates(labels: Labels, y: xr.DataArray, axis: int) -> Labels:
    """`labels` with the dimensions and coordinates of y, less those of its samples."""
    sample = y.dims[axis]
    dims = tuple(dim for dim in y.dims if dim != sample)
    coords = y.coords.to_dataset().drop_dims(sample, errors="ignore").copy(deep=True)
    if labels.rows is not None:
        keys = labels.indexes[0]
        dims = (_free(getattr(keys, "name", None) or "key", dims), *dims)
        coords = coords.assign_coords(_along(dims[0], keys))
    return replace(labels, dims=dims, sample=sample, coords=coords)


def as_cube(labels: Labels) -> Labels:
    """The labels of any batch as those of a DataArray."""
    if labels.dims is not None:
        return replace(labels, kind="xarray")
    dims: list[Hashable] = []
    coords = xr.Dataset()
    for axis, index in enumerate(labels.indexes):
        default = "series" if axis == 0 else f"series_{axis + 1}"
        dims.append(_free(str(getattr(index, "name", None) or default), dims))
        if index is not None:
            coords = coords.assign_coords(_along(dims[-1], index))
    return replace(labels, kind="xarray", dims=tuple(dims), coords=coords)


def gathered(labels: Labels, points: Sequence[np.ndarray]) -> Labels:
    """`labels` with its coordinates taken at single series, along one dimension."""
    assert labels.dims is not None
    dim = _free("series", labels.dims)
    picks = {old: xr.Variable(dim, at) for old, at in zip(labels.dims, points, strict=True)}
    return replace(labels, dims=(dim,), coords=labels.coords.isel(picks, missing_dims="ignore"))


def _data(values: Any) -> Any:
    return values if is_lazy(values) else np.asarray(values)


@lru_cache(maxsize=64)
def _own_axis(name: Hashable, labels: tuple[Any, ...]) -> xr.Coordinates:
    return xr.Coordinates({name: list(labels)})


def _joined(a: xr.Coordinates, b: xr.Coordinates) -> xr.Coordinates:
    """Coordinates of separate dimensions together, without the cost of aligning them."""
    return xr.Coordinates({**a.variables, **b.variables}, {**a.xindexes, **b.xindexes})


def wrap_field(labels: Labels, values: Any, axes: Sequence[Dimension]) -> xr.DataArray:
    assert labels.dims is not None
    names = [_free(axis.name, [*labels.dims, *labels.coords.coords]) for axis in axes]
    coords = labels.coords.coords
    for name, axis in zip(names, axes, strict=True):
        if axis.labels is not None:
            coords = _joined(coords, _own_axis(name, tuple(axis.labels)))
    array = xr.DataArray(_data(values), coords, (*labels.dims, *names))
    array.name = None  # xarray takes that of a Dask array.
    return array


def wrap_samples(
    values: Any, dims: Sequence[Hashable], sources: Sequence[Any], along: dict[Hashable, Index]
) -> xr.DataArray:
    """`values` with the coordinates of `sources` that agree with the indexes `along` its `dims`."""
    array = xr.DataArray(_data(values), dims=dims)
    array.name = None
    for source in (source for source in sources if source is not None):
        coords = source.coords.to_dataset().copy(deep=True)
        indexes = _get_indexes(coords)
        # A source whose series are in another order has nothing to say along that dimension.
        coords = coords.drop_dims(
            [
                dim
                for dim, size in coords.sizes.items()
                if size != array.sizes.get(dim)
                or not have_same_labels(indexes.get(dim), along[dim])
            ]
        )
        array = array.assign_coords(coords.drop_vars(list(array.coords), errors="ignore").coords)
    for dim, index in along.items():
        if index is not None and dim not in array.coords:
            array = array.assign_coords(_along(dim, index))
    return array


def _storable(coord: xr.DataArray) -> xr.Variable:
    """A coordinate in a type that netCDF has: numbers, text, or dates with no time zone."""
    plain = isinstance(coord.dtype, np.dtype) and coord.dtype != object
    if plain and coord.name not in coord.xindexes:
        return coord.variable
    index = coord.to_index() if coord.ndim == 1 else pd.Index(np.ravel(coord.data))
    if index.dtype.kind in "biufmM" or isinstance(index, pd.PeriodIndex):
        values = fill_masked(tables.read_array("", index).values)
    elif isinstance(index, xr.CFTimeIndex):
        values = index.to_numpy()
    else:
        values = np.array(index.tolist(), object)
        numeric = pd.api.types.infer_dtype(values) in ("integer", "floating", "boolean")
        values = np.array(values.tolist() if numeric else [str(label) for label in index])
    return xr.Variable(coord.dims, values.reshape(coord.shape), coord.attrs, coord.encoding)


def dataset(fields: dict[str, xr.DataArray], attrs: dict[str, str]) -> xr.Dataset:
    """Fields of one batch as a Dataset that `to_netcdf` can write."""
    coords = {name: coord for field in fields.values() for name, coord in field.coords.items()}
    stacked = [name for name, c in coords.items() if c.dims == (name,) and c.to_index().nlevels > 1]
    taken = [*coords, *(dim for field in fields.values() for dim in field.dims)]
    return xr.Dataset(
        {_free(name, taken): field.variable for name, field in fields.items()},
        {name: _storable(coord) for name, coord in coords.items() if name not in stacked},
        attrs,
    )
