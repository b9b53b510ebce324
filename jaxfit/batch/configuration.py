"""Isolating jaxfit's own computations from the caller's JAX debugging options."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import jax

_OPTIONS: tuple[tuple[Any, tuple[Any, ...]], ...] = (
    (jax.debug_nans, (False,)),
    (jax.debug_infs, (False,)),
    (jax.numpy_rank_promotion, ("allow",)),
    (jax.numpy_dtype_promotion, ("standard",)),
    (jax.transfer_guard_host_to_device, ("allow", None)),
    (jax.transfer_guard_device_to_device, ("allow", None)),
    (jax.transfer_guard_device_to_host, ("allow", None)),
)


@contextmanager
def disable_strict_checks() -> Iterator[None]:
    """Turn off, for this thread, the checks that valid input would otherwise fail inside jaxfit.

    Kernels use NaN and infinity for padding, rely on implicit rank and dtype promotion, and
    transfer host blocks to the device. The caller's own code, a model included, is still checked.
    """
    with ExitStack() as stack:
        # Setting an option costs far more than reading it, which shows in the fit of one series.
        for option, permissive_values in _OPTIONS:
            if option.value not in permissive_values:
                stack.enter_context(option(permissive_values[0]))
        yield
