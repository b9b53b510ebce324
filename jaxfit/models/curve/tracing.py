"""Tracing a user's function, and saying why if it can't be a model."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax

POINTWISE_HINT = (
    "A model is pointwise: it is given one sample's x and returns a scalar. It can't mix samples,"
    " as a convolution, a running sum or x.mean() does, or depend on x.size or x.shape. Compute"
    " that outside, and give the result as one more variable: x=(time, smoothed)."
)


class Call(NamedTuple):
    """How to call a user's function."""

    function: Callable[..., Any]
    parameters: int
    keywords: tuple[str, ...]
    """The names of the last parameters, which can't be given by position."""
    variables: int | None

    def trace(self, shape: tuple[int, ...]) -> Any:
        """In JAX's default precision, on the parameters and then each variable, of this shape."""
        split = self.parameters - len(self.keywords)

        # A new function, or JAX would answer from its cache, with the closure as it was before.
        def call(values: list[Any], x: Any) -> Any:
            named = dict(zip(self.keywords, values[split:], strict=True))
            return self.function(x, *values[:split], **named)

        dtype = jax.dtypes.canonicalize_dtype(float)
        x, value = jax.ShapeDtypeStruct(shape, dtype), jax.ShapeDtypeStruct((), dtype)
        variables = x if self.variables is None else (x,) * self.variables
        return jax.make_jaxpr(call)([value] * self.parameters, variables)


def iterate_jaxprs(jaxpr: Any) -> Iterator[Any]:
    """A trace, and those within it, but for the conditions of loops."""
    yield jaxpr
    for equation in jaxpr.eqns:
        inner = [value for key, value in equation.params.items() if key != "cond_jaxpr"]
        for value in jax.tree.leaves(inner):
            if hasattr(value, "eqns"):
                yield from iterate_jaxprs(value)


def trace_one_sample(call: Call) -> Any:
    try:
        closed = call.trace(())
    except jax.errors.TracerArrayConversionError as error:
        raise TypeError(
            "The model calls NumPy or SciPy on a value that JAX must trace. Write jnp. (from"
            " `import jax.numpy as jnp`) in place of np., and jax.scipy in place of scipy."
        ) from error
    except jax.errors.ConcretizationTypeError as error:
        raise TypeError(
            "The model needs a Python number where JAX has a traced one. Write jnp. in place of"
            " math., and jnp.where in place of `if`."
        ) from error
    except (TypeError, ValueError, IndexError) as error:
        raise TypeError(f"The model failed on one sample: {error}\n{POINTWISE_HINT}") from error
    shapes = [aval.shape for aval in closed.out_avals]
    if len(shapes) != 1 or shapes[0] not in ((), (1,)):
        raise TypeError(
            f"The model returns values of shapes {shapes} for one sample. {POINTWISE_HINT}"
        )
    if closed.out_avals[0].dtype.kind == "c":
        raise TypeError("The model returns a complex value. Return its real part, or its size.")
    return closed
