"""Choosing where a task runs, and running a ragged batch as a few rectangular ones."""

import math
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxfit.batch.arrays import contents, load_values
from jaxfit.batch.columns import Column, Shape
from jaxfit.batch.host import run_on_host
from jaxfit.batch.progress import Progress
from jaxfit.batch.ragged import Padded, Ragged, similar_lengths
from jaxfit.batch.stored import Stored
from jaxfit.batch.streaming import run_in_tiles
from jaxfit.batch.task import Task
from jaxfit.batch.traced import run_traced
from jaxfit.interop.libraries import adapter, is_lazy
from jaxfit.numerics.floats import namespace


class Place(NamedTuple):
    """Where the arguments of a call are, and so where its results belong."""

    jax: bool = False
    """Whether results are JAX arrays."""
    traced: bool = False
    """Whether some argument has no NumPy view: a tracer, or an array on other devices."""
    device: Any = None
    """The CPU device that an argument was committed to."""

    @classmethod
    def of(cls, *arguments: Any) -> "Place":
        arrays: list[Any] = [a for a in map(contents, arguments) if isinstance(a, jax.Array)]
        device = None
        for array in arrays:
            if isinstance(array, jax.core.Tracer):
                return cls(True, True)
            first, *others = array.devices()
            if others or first.platform != "cpu":
                return cls(True, True)
            device = first if array.committed else device
        return cls(bool(arrays), False, device)

    def deliver(self, array: Any) -> Any:
        """A computed array as the kind that the caller gave."""
        if is_lazy(array):
            return array
        if not self.jax:
            return array[()] if array.ndim == 0 else array
        if isinstance(array, jax.Array):
            return array
        with jax.core.eval_context(), np.errstate(over="ignore"):
            return jax.device_put(array, self.device)


def _default_device() -> Any:
    device = jax.config.jax_default_device  # type: ignore[attr-defined]
    return (
        jax.local_devices(backend=device)[0]
        if device is None or isinstance(device, str)
        else device
    )


def _run_rectangle(
    task: Task, arguments: Any, batch: Shape, place: Place, progress: Progress
) -> Any:
    columns = jax.tree.leaves(arguments)
    for column in columns:
        if isinstance(column.data, Stored if place.traced else jax.Array):
            column.data = np.asanyarray(load_values(column.data))
    if any(is_lazy(column.data) for column in columns):
        return adapter("dask").run_lazily(task, arguments, batch)
    if place.traced:
        return run_traced(task, arguments, batch)
    on_host = partial(
        run_on_host, task, device=place.device or _default_device(), progress=progress
    )
    if any(isinstance(column.data, Stored) for column in columns):
        return run_in_tiles(on_host, arguments, batch)
    return on_host(arguments, batch)


def _rectangle(column: Column, series: np.ndarray, traced: bool) -> Column:
    data = column.data
    if not isinstance(data, Ragged):
        return column if data.shape[0] == 1 else replace(column, data=data[series])
    if traced:
        return replace(column, data=Padded(data, series).whole())
    padded = Padded(replace(data, values=np.asanyarray(data.values)), series)
    return replace(column, data=padded if len(series) > 1 else padded.whole())


def _unpadded(rectangle: Any, lengths: np.ndarray) -> Any:
    """(series, ..., length) as the series end to end, without their padding."""
    used = np.arange(rectangle.shape[-1]) < lengths[:, None]
    return namespace(rectangle).moveaxis(rectangle, -1, 1)[used]


def run(
    task: Task,
    arguments: Any,
    batch: Shape,
    place: Place,
    lengths: np.ndarray | None,
    progress: bool | None = False,
) -> Any:
    """Map `task` over a pytree of columns. Sampled outputs of a ragged batch are `Ragged`."""
    if any(is_lazy(column.data) for column in jax.tree.leaves(arguments)):
        if place.traced:
            raise TypeError(
                "A Dask array can't be used with tracers, or with JAX arrays on other devices."
                " Compute it first."
            )
        if lengths is not None:
            raise TypeError(
                "by= and ragged lists can't be used with a Dask array. Compute it first."
            )
    with Progress(math.prod(batch), progress) as bar:
        if lengths is None:
            return _run_rectangle(task, arguments, batch, place, bar)
        groups, order = similar_lengths(lengths)
        pieces = []
        for series in groups:
            columns = jax.tree.map(
                partial(_rectangle, series=series, traced=place.traced), arguments
            )
            pieces.append(_run_rectangle(task, columns, (len(series), *batch[1:]), place, bar))

    def merge(*arrays: Any) -> Any:
        xp = namespace(*arrays)
        if not task.sampled:
            return arrays[0] if len(arrays) == 1 else xp.concatenate(arrays)[order]
        flat = [_unpadded(a, lengths[series]) for a, series in zip(arrays, groups, strict=True)]
        joined = Ragged(xp.concatenate(flat), lengths[np.concatenate(groups)])
        return joined.take_series(order)

    return jax.tree.map(merge, *pieces)
