"""What all the series of a result have in common."""

from typing import Any, NamedTuple

from jaxfit.batch.clock import Clock
from jaxfit.batch.dispatch import Place
from jaxfit.batch.kernel import Form
from jaxfit.batch.scheme import Scheme
from jaxfit.interop.labels import Labels


class Setting(NamedTuple):
    """The part of a result that is static under `jit`."""

    kernel: Form
    clock: Clock
    axis: int
    absolute: bool
    """Whether the noise is known: from `sigma`, or because y holds counts."""
    scheme: Scheme
    half: Any
    """The dtype of JAX results if y's was shorter than the float32 that they are computed in."""
    labels: Labels | None = None
    kept_statuses: tuple[int, ...] = ()
    """The statuses besides OK whose values `Fit.filled` keeps."""

    def deliver(self, array: Any, place: Place) -> Any:
        """A computed array as the kind, and in the precision, that the caller gave."""
        array = place.deliver(array)
        halve = self.half is not None and place.jax and array.dtype.kind == "f"
        return array.astype(self.half) if halve else array
