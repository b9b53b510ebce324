"""The arguments of `predict`, `residuals` and `interval` as converted arrays, and their labels."""

from collections.abc import Callable, Hashable
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxfit.batch.arrays import contents, load_values
from jaxfit.batch.grouping import Groups
from jaxfit.batch.ragged import Ragged
from jaxfit.batch.setting import Setting
from jaxfit.interop.aligning import (
    Frame,
    align_predictors,
    align_rows,
    find_order,
    has_labeled_rows,
    move_samples_first,
)
from jaxfit.interop.calls import read_keys
from jaxfit.interop.conversion import LabeledArray, convert_argument, convert_times
from jaxfit.interop.dlpack import on_host, tensors
from jaxfit.interop.labels import Index, Labels, find_positions, list_labels
from jaxfit.interop.libraries import adapter, is_tensor, library
from jaxfit.interop.time_zones import NAIVE, get_result_zone


class AlignedQuery(NamedTuple):
    x: Any
    extras: dict[str, Any]
    groups: Groups | None
    series_orders: dict[int, np.ndarray]
    """For each batch axis on which y has its own order, the positions of its series in the fit."""
    attach_labels: Callable[[Any], Any]


def _align_predictors(labels: Labels, predictor_count: int, x: Any) -> Any:
    loop_dims = None if labels.dims is None else [*labels.dims, labels.sample]
    predictor_dim = getattr(labels.variables, "name", None)
    if library(x) == "xarray" and predictor_dim in x.dims:
        loop_dims = [dim for dim in x.dims if dim != predictor_dim]
    loop_rank = 0 if predictor_count > 1 else 2 if labels.shape and labels.rows is None else 1
    return align_predictors(x, loop_dims, loop_rank, labels.variables)[0]


def _find_sample_dim(
    reference: LabeledArray | None, labels: Labels, batch_dims: list[Hashable]
) -> Hashable:
    if reference is None or reference.dims is None:
        return labels.sample
    return next((dim for dim in reference.dims if dim not in batch_dims), None)


def _build_frame(
    labels: Labels,
    axis: int,
    key_axes: int,
    reference: LabeledArray | None,
    reference_is_y: bool,
    all_series: bool,
) -> tuple[Frame, int, dict[int, np.ndarray]]:
    """The axes of the result, its sample axis, and `AlignedQuery.series_orders`.

    The samples take the labels of `reference`, and so do the series if it is y.
    """
    indexes = list(labels.indexes[key_axes:])
    if not indexes and reference is not None and reference.indexes:
        # The curve of a single series can be evaluated on a grid of any shape.
        frame = Frame("y" if reference_is_y else "x", reference.indexes, reference.dims)
        return frame, len(reference.indexes) - 1, {}
    is_ragged = reference is not None and isinstance(reference.values, Ragged)
    sample_axis = len(indexes) if is_ragged else max(axis + len(indexes) + 1, 0)
    indexes.insert(sample_axis, None)
    dims = None if labels.dims is None else list(labels.dims[key_axes:])
    if dims is not None:
        dims.insert(sample_axis, _find_sample_dim(reference, labels, dims))
    sizes = list(labels.shape[key_axes:])
    sizes.insert(sample_axis, 0)
    frame = Frame("y" if reference_is_y and all_series else "the fit", indexes, dims, labels.coords)
    orders: dict[int, np.ndarray] = {}
    if reference is None:
        return frame, sample_axis, orders
    targets = frame.match_axes(reference, sample_axis)
    for target, index in zip(targets, reference.indexes or (), strict=False):
        if target is None or index is None:
            continue
        if target == sample_axis or (reference_is_y and (all_series or len(index) < sizes[target])):
            order = find_order("the fit", frame.indexes[target], "y", index)
            frame.indexes[target] = index
            if order is not None:
                orders[key_axes + target - (target > sample_axis)] = order
    return frame, sample_axis, orders


def _group_rows(labels: Labels, by: Any, frame: Frame, axis: int, row_count: int) -> Groups:
    codes, keys = read_keys(on_host(by), frame, axis, row_count)
    positions = np.append(find_positions(labels.indexes[0], keys), -1)
    if len(keys) and (positions < 0).all():
        raise ValueError(
            f"The fit has none of the keys in by, such as {list_labels(keys[:1])[0]!r}. Its own"
            " are in fit.labels."
        )
    return Groups.of(positions[codes], labels.shape[0])


def _create_value_index(x: Any, converted: LabeledArray, length: int) -> Index:
    """The values of x as an index, if x is 1-D with `length` samples."""
    tables = adapter("pandas")
    values = convert_argument("x", on_host(converted.values)).values
    if library(x) == "xarray" or getattr(values, "shape", None) != (length,):
        return None
    if library(x) == "pandas":
        return tables.create_index(x, copy=True)
    if isinstance(x, list) and converted.zones == NAIVE:
        return tables.create_index(np.array(x, object))
    index = tables.create_index(load_values(values), copy=True)
    return tables.create_index(tables.localize_dates(index, get_result_zone(converted.zones)))


def _attach_labels(
    labels: Labels,
    frame: Frame,
    sample_axis: int,
    create_value_index: Callable[[int], Index] | None,
    y: Any,
    reference: LabeledArray | None,
    values: Any,
) -> Any:
    kind = library(y) if library(y) in ("pandas", "xarray") else labels.kind
    if kind is None or isinstance(values, list | jax.core.Tracer) or is_tensor(values):
        return values
    rank = len(frame.indexes)
    if values.ndim == rank - 1:
        return labels.wrap(values)
    indexes = [frame.get_index(axis) for axis in range(rank)]
    sizes = zip(indexes, values.shape, strict=False)
    if values.ndim != rank or any(i is not None and len(i) != size for i, size in sizes):
        return values
    by_value = indexes[sample_axis] is None or labels.rows is not None or kind == "xarray"
    if create_value_index is not None and by_value:
        index = create_value_index(values.shape[sample_axis])
        indexes[sample_axis] = indexes[sample_axis] if index is None else index
    if kind == "pandas":
        result = adapter("pandas").wrap_array(values, indexes)
        return result.rename(y.name) if rank == 1 and hasattr(y, "iloc") else result
    dims = frame.dims or y.dims
    if len(dims) != rank:
        return values
    if dims[sample_axis] is None:
        return labels.wrap(values.squeeze(sample_axis))
    sources = [None if reference is None else reference.coords, labels.coords]
    result = adapter("xarray").wrap_samples(
        values, dims, sources, dict(zip(dims, indexes, strict=True))
    )
    return result.transpose(..., *y.dims) if library(y) == "xarray" and y.ndim == rank else result


def align_query(
    labels: Labels,
    setting: Setting,
    x: Any,
    by: Any,
    extras: dict[str, Any],
    all_series: bool = True,
) -> AlignedQuery:
    """Convert the arguments of a query, and align them with the series of a fit.

    With `all_series`, the result has every series of y; otherwise those of y or of the fit,
    whichever has fewer.
    """
    if by is not None and labels.rows is None:
        raise ValueError("by= needs a fit that was made with by=, and still has its axis of keys.")
    kernel, y = setting.kernel, extras.get("y")
    axis = setting.axis if by is None or labels.rows is None else labels.rows
    rows_are_labeled = has_labeled_rows(y)

    def convert(name: str, data: Any, is_x: bool = False) -> LabeledArray:
        data = align_rows(name, data, y) if rows_are_labeled and name != "y" else data
        if tensors(data):
            # `query` converts tensors, after DLPack has attached their gradients.
            return LabeledArray(data)
        if is_x and setting.clock.dtype is not None:
            array = convert_times(name, data, labels.get_x_zones(), stream=True)
        else:
            array = convert_argument(name, data, stream=True)
        return move_samples_first(array) if axis == -2 and by is None else array

    arrays = {name: convert(name, value) for name, value in extras.items()}
    if y is not None and by is None and labels.rows is not None and labels.shape[0] != 1:
        table = convert_argument("y", on_host(arrays["y"].values)).values
        if not isinstance(table, Ragged) and table.ndim == len(labels.shape):
            raise ValueError("This fit was made with by=. Give it again, with the key of each row.")
    if kernel.variables is not None and not kernel.tupled:
        x = _align_predictors(labels, kernel.variables, x)
    is_tuple = kernel.tupled and isinstance(x, tuple)
    variables = [convert(kernel.argument, item, is_x=True) for item in (x if is_tuple else [x])]
    y_is_labeled = y is not None and arrays["y"].indexes is not None
    labeled = (array for array in variables if array.indexes is not None)
    reference = arrays["y"] if y_is_labeled else next(labeled, None)
    frame, sample_axis, orders = _build_frame(
        labels, axis, by is not None, reference, y_is_labeled, all_series
    )

    def align(name: str, data: Any, array: LabeledArray) -> Any:
        rows = frame.align_listed_series(name, data, sample_axis)
        array = array if rows is data else convert_argument(name, rows)
        return frame.align_samples(name, array, sample_axis)

    x_values = list(map(partial(align, kernel.argument), x if is_tuple else [x], variables))
    extras = {name: align(name, extras[name], array) for name, array in arrays.items()}
    groups = None
    if by is not None:
        shape = np.shape(contents(extras["y"] if y is not None else x_values[0]))
        row_count = shape[sample_axis if len(shape) > sample_axis else 0] if shape else 1
        groups = _group_rows(labels, by, frame, sample_axis, row_count)
    # Samples with no labels of their own are labeled with their x.
    index_by_x = by is None and y is None and kernel.variables is None
    create_index = partial(_create_value_index, x, variables[0]) if index_by_x else None
    attach = partial(_attach_labels, labels, frame, sample_axis, create_index, y, reference)
    if any(isinstance(contents(values), jax.Array) for values in (*x_values, *extras.values())):
        attach = partial(_attach_labels, Labels((), ()), frame, sample_axis, None, None, None)
    return AlignedQuery(
        tuple(x_values) if is_tuple else x_values[0], extras, groups, orders, attach
    )
