"""Every model at shapes that nothing was tuned to, and through every interface. Prints tables."""

import argparse
import importlib.util

import jax
import jax.numpy as jnp
import numpy as np
from harness import figure, read, read_once, seconds
from sweep_models import MODELS, QUERIES, data

SHAPES = [(1, 100), (1, 10_000_000), (1_000_000, 10), (997, 1013)]


def cell(call, warm=False):
    """The best warm time in milliseconds."""
    if not warm:
        jax.block_until_ready(call())
    once = seconds(call, 0)
    return figure(1e3 * (once if once > 2 else min(once, seconds(call, 0.3 + once))))


def time_of(rival, x, y, curve):
    """In milliseconds. A loop is given series for about 0.1 s, and its time is scaled up."""
    columns = np.ascontiguousarray((y if rival.batched else y[:1]).T)
    theirs = rival.curves(x, columns)()
    if curve is not None:
        # Estimators differ, but by less than the noise.
        assert np.median(abs(theirs - curve) / np.sqrt(y[0])) < 1, rival.name
    once = seconds(lambda: rival.curves(x, columns), 0.3)
    if columns.shape[1] == len(y):
        return 1e3 * once
    some = y[: int(0.1 / once) + 3].T
    return 1e3 * seconds(lambda: rival.curves(x, some), 0) * len(y) / some.shape[1]


def beside_rivals(model, shape):
    """jaxfit's time, and the fastest peer's. Both must find about the same curve."""
    x, y = data(model.signal, shape)
    at, times = model.arrange(x), {}
    first = model.fit(at, y)[0]
    ours = cell(lambda: read(model.fit(at, y)), warm=True)
    # Differences of noisy samples are no match for any other estimator.
    curve = None if "differential" in model.name else first.predict(at)
    for rival in model.rivals:
        if importlib.util.find_spec(rival.needs) and len(x) <= rival.longest:
            times[rival.name] = time_of(rival, x, y, curve)
    return f"{ours} / {figure(min(times.values()))}" if times else ours


def doors(model, shape):
    """The call through each interface, or None if its library is absent."""
    x, y = data(model.signal, shape)
    x, on_device, columns = model.arrange(x), jnp.asarray(y), np.ascontiguousarray(y.T)
    narrow = x.astype(np.float32), y.astype(np.float32)

    def use(x, y, **options):
        return model.read(model.fit(x, y, **options), x)

    jitted = jax.jit(lambda y: use(x, y))
    gradient = jax.jit(jax.grad(lambda y: model.read(model.fit(x, y).filled(0.0), x)[0].sum()))
    calls = {
        "NumPy": lambda: use(x, y),
        "float32": lambda: use(*narrow),
        "Samples first": lambda: use(x, columns, axis=0),
        "JAX": lambda: use(x, on_device),
        "jit": lambda: jitted(on_device),
        "jit(grad)": lambda: gradient(on_device),
    }
    holders = {
        "pandas": lambda pandas: pandas.DataFrame(y.T),
        "xarray": lambda xarray: xarray.DataArray(y, dims=("series", "x")),
        "torch": lambda torch: torch.from_numpy(y),
    }
    for name, hold in holders.items():
        if importlib.util.find_spec(name):
            held = hold(importlib.import_module(name))
            calls[name] = lambda held=held: use(x, held)
    return calls


def row(cells):
    print("|", " | ".join(cells), "|", flush=True)


def shapes_table(models, shapes):
    row(["jaxfit / peer, ms", "Peers", *(f"{series:,} × {n:,}" for series, n in shapes)])
    print("|---|---|" + "--:|" * len(shapes))
    arrays = (jnp.ones(shape) for shape in shapes)
    row(["One read", "", *(cell(lambda a=a: read_once([a])) for a in arrays)])
    for model in models:
        peers = ", ".join(rival.name for rival in model.rivals)
        row([model.name, peers, *(beside_rivals(model, shape) for shape in shapes)])
        jax.clear_caches()


def doors_table(models, shape, only):
    names = [name for name in doors(MODELS[0], (2, 10)) if not only or name in only]
    row([f"{shape[0]:,} × {shape[1]:,}, ms", *names])
    print("|---|" + "--:|" * len(names))
    for model in models:
        calls = doors(model, shape)
        row([model.name, *(cell(calls[name]) for name in names)])
        jax.clear_caches()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", choices=["shapes", "doors"])
    parser.add_argument("--match", default="", help="only the models whose name contains this")
    parser.add_argument("--shape", type=int, nargs=2, help="only this one: series, samples")
    parser.add_argument("--doors", nargs="*", help="only these interfaces")
    options = parser.parse_args()
    jax.config.update("jax_enable_x64", True)
    models = MODELS + QUERIES * (options.table == "doors")
    models = [model for model in models if options.match in model.name]
    if options.table == "shapes":
        shapes_table(models, [tuple(options.shape)] if options.shape else SHAPES)
    else:
        doors_table(models, tuple(options.shape or SHAPES[-1]), options.doors)


if __name__ == "__main__":
    main()
