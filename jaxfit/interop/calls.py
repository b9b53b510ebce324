"""The arguments of a fit as converted arrays in the order of y, and the labels of its result."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple

from jaxfit.batch.arrays import Values, contents
from jaxfit.batch.grouping import Groups, factorize_columns, split_key_columns
from jaxfit.batch.kernel import Kernel
from jaxfit.batch.layout import Layout
from jaxfit.batch.ragged import Ragged
from jaxfit.interop.aligning import (
    Frame,
    align_predictors,
    align_rows,
    contains_labels,
    has_labeled_rows,
    move_samples_first,
    split_core_axis,
)
from jaxfit.interop.conversion import (
    LabeledArray,
    convert_argument,
    convert_keys,
    convert_numbers,
    convert_times,
)
from jaxfit.interop.dlpack import on_host
from jaxfit.interop.labels import Index, Labels, have_same_labels
from jaxfit.interop.libraries import adapter, is_lazy, library
from jaxfit.interop.time_zones import get_result_zone

SAMPLED = ("weights", "sigma", "where")


class Call(NamedTuple):
    """The arguments of `fit_batch`."""

    x: Any
    y: Any
    options: dict[str, Any]
    marks: tuple[str, Any] | None
    given: Mapping[str, Any]
    constants: Any


def _get_dims(y: Any) -> Sequence[Hashable] | None:
    return y.dims if library(y) == "xarray" else None


def core_shape(name: str, data: Any, y: Any, alone: bool) -> tuple[int, ...] | None:
    """The shape of predictors or breaks, whose last axis a model must know before the fit.

    `alone` says that an argument with only an axis of samples is a single predictor. The shape is
    None for a ragged list of breaks.
    """
    if isinstance(data, list | tuple) and any(isinstance(item, str) for item in data) and not alone:
        return (len(data),)
    array = convert_argument(name, on_host(data), stream=True)
    if isinstance(array.values, Ragged) and not alone:
        return None
    loop_rank = alone + (alone and array.nested and convert_argument("y", on_host(y)).nested)
    shape = tuple(contents(split_core_axis(array, _get_dims(y), loop_rank)[0].values).shape)
    return (*shape, 1) if alone and len(shape) <= 1 else shape


def read_keys(by: Any, frame: Frame, axis: int, row_count: int) -> tuple[Any, Index]:
    """Each row's group number, and the sorted keys. Labeled key columns are aligned first."""
    names, columns = zip(*split_key_columns(by, row_count) or [(None, [])], strict=True)
    aligned = [frame.align_axes("by", convert_keys(column), [axis]) for column in columns]
    return factorize_columns(aligned, names, row_count)


def _find_sample_axis(kernel: Kernel, call: Call, y: LabeledArray) -> Any:
    axis, by, source = call.options.get("axis"), call.options.get("by"), library(call.y)
    if source == "xarray":
        if by is not None:
            arguments = [column for _, column in split_key_columns(by, -1)]
        else:
            arguments = call.x if kernel.tupled else [call.x]
        return adapter("xarray").find_sample_axis(
            call.y, axis, "x" if by is None else "by", arguments
        )
    if y.nested:
        if axis not in (None, -1, 1):
            raise ValueError(f"Each row of a column of lists is a series: leave out axis={axis!r}.")
        return 1
    if source == "pandas" and isinstance(axis, str):
        return {"index": 0, "columns": 1}.get(axis, axis)
    return 0 if axis is None and (by is not None or y.indexes is not None) else axis


def _resolve_coordinates(call: Call) -> Call:
    """Replace names in x and `by` with those coordinates of a DataArray y."""

    def resolve(name: str, data: Any) -> Any:
        is_names = isinstance(data, list | tuple) and all(isinstance(item, str) for item in data)
        if is_names and data and all(item in call.y.coords for item in data):
            return type(data)(resolve(name, item) for item in data)
        if isinstance(data, str):
            return adapter("xarray").get_coordinate(name, data, call.y)
        return data

    options = {**call.options, "by": resolve("by", call.options.get("by"))}
    return call._replace(x=resolve("x", call.x), options=options)


def _group_rows(by: Any, y: LabeledArray, frame: Frame, layout: Layout) -> tuple[Layout, Index]:
    if isinstance(y.values, Ragged) or y.nested:
        raise ValueError(
            "by groups the rows of one long table, but y holds a list for each series already."
        )
    if is_lazy(y.values):
        raise TypeError("by needs the table in memory, but y is a Dask array. Compute it first.")
    codes, keys = read_keys(by, frame, layout.axis % y.values.ndim, layout.length)
    return layout.grouped(Groups.of(codes, len(keys))), keys


def _reject_row_values(name: str, data: Any, row_index: Index, keys: Index) -> None:
    """Row numbers can equal integer keys, and would then be aligned as keys."""
    if hasattr(data, "iloc") and len(data) != len(keys) and have_same_labels(data.index, row_index):
        raise ValueError(
            f"{name} has one value for each row, but needs one for each key of by, as from"
            " table.groupby(key)[column].first()."
        )


def _align_breaks(name: str, array: LabeledArray, frame: Frame) -> Values:
    array, core_index = split_core_axis(array, frame.dims, loop_rank=0)
    is_named = core_index is not None and core_index.dtype.kind not in "iu" and not array.indexes
    if is_named and any(contains_labels(core_index, index) for index in frame.indexes):
        raise ValueError(
            f"{name} is labelled by series, but its last axis must hold each series' {name}."
            f" For one in each series, give {name}.to_frame()."
        )
    return frame.align_series(name, array)


def extract_labels(kernel: Kernel, call: Call) -> tuple[Call, Layout, Labels | None]:
    """Convert and align every argument. Also returns the layout of y, and the labels if any."""
    source, y = library(call.y), convert_argument("y", call.y, stream=True)
    call = _resolve_coordinates(call) if source == "xarray" else call
    layout = Layout.of(convert_numbers("y", y), _find_sample_axis(kernel, call, y))
    rank, options = len(layout.batch) + 1, dict(call.options)
    axis, by = layout.axis % rank, options.pop("by", None)
    frame = Frame("y", y.indexes or (None,) * rank, y.dims, y.coords)
    rows_are_labeled = has_labeled_rows(call.y)

    def align_samples(name: str, data: Any) -> LabeledArray:
        data = align_rows(name, data, call.y) if rows_are_labeled else data
        array = convert_argument(name, frame.align_listed_series(name, data, axis), stream=True)
        if array.indexes is None:
            return array
        array = move_samples_first(array) if axis == 0 and by is None else array
        return array._replace(values=frame.align_samples(name, array, axis))

    x, variables, zones, has_times = call.x, None, (), False
    if kernel.tupled:
        x = tuple(align_samples(f"x[{i}]", variable).values for i, variable in enumerate(x))
    else:
        if kernel.variables is not None:
            x, variables = align_predictors(x, frame.dims, 1 + y.nested)
        array = align_samples(kernel.argument, x)
        x, zones, has_times = array.values, array.zones, array.values.dtype.kind in "mM"
    for key in SAMPLED:
        if options.get(key) is not None:
            options[key] = align_samples(key, options[key]).values

    indexes = [index for i, index in enumerate(frame.indexes) if i != axis]
    row_axis, origin = None, options.get("origin")
    if by is not None:
        row_axis = layout.axis
        layout, keys = _group_rows(by, y, frame, layout)
        indexes.insert(0, keys)
        for name, data in [*call.given.items(), ("origin", origin)]:
            _reject_row_values(name, data, frame.get_index(axis), keys)
    labels = None
    if zones or any(part is not None for part in (y.indexes, row_axis, variables)):
        labels = Labels(
            layout.batch,
            tuple(indexes),
            source if source in ("pandas", "xarray") else None,
            rows=row_axis,
            variables=variables,
            zone=get_result_zone(zones),
            x_zones=zones,
        )
        if source == "xarray":
            labels = adapter("xarray").attach_coordinates(labels, call.y, axis)

    def convert_position(name: str, data: Any) -> LabeledArray:
        return convert_times(name, data, zones) if has_times else convert_argument(name, data)

    dims, coords = (None, None) if labels is None else (labels.dims, labels.coords)
    batch_frame, marks = Frame("the series of y", indexes, dims, coords), call.marks
    is_keyword = isinstance(origin, str) and (origin == "first" or not has_times)
    if origin is not None and not is_keyword:
        options["origin"] = batch_frame.align_series("origin", convert_position("origin", origin))
    if marks is not None:
        marks = marks[0], _align_breaks(marks[0], convert_position(*marks), batch_frame)
    given = {name: batch_frame.align_series(name, value) for name, value in call.given.items()}
    return Call(x, y.values, options, marks, given, call.constants), layout, labels
