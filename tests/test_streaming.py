"""Arrays on disk, progress bars and Ctrl-C."""

import signal
import time
import tracemalloc

import dask.array as da
import jax
import numpy as np
import pytest
import xarray as xr
import zarr
from batch import CURVES, PARAMS, W, X, Y, lines
from numpy.testing import assert_allclose, assert_array_equal

from jaxfit import fit_line, fit_regression
from jaxfit.batch import host, progress, streaming

SCALES = np.arange(1.0, 51)[:, None, None]
CUBE = SCALES * Y


def mapped(path, array):
    np.save(path / "array.npy", array)
    return np.load(path / "array.npy", mmap_mode="r")


def zarred(path, array):
    return zarr.create_array(path / "array.zarr", data=array, chunks=(7, 2, 5)[-array.ndim :])


@pytest.fixture
def small_tiles(monkeypatch):
    monkeypatch.setattr(streaming, "TILE", 64 * 20)


@pytest.mark.usefixtures("small_tiles")
@pytest.mark.parametrize("axis", [0, 2])
@pytest.mark.parametrize("store", [mapped, zarred])
def test_tiles_make_up_the_batch(store, axis, tmp_path):
    y, origin = store(tmp_path, np.moveaxis(CUBE, 2, axis).copy()), np.array([0.0, 1, 2])
    fit = fit_line(X, y, axis=axis, origin=origin)
    assert type(fit.params) is np.ndarray
    assert_allclose(fit.params, SCALES * lines(X - origin[:, None]))
    assert_array_equal(fit.count, np.isfinite(CUBE).sum(axis=2))
    assert_allclose(np.moveaxis(fit.residuals(X, y), axis, 2), SCALES * (Y - CURVES))


@pytest.mark.parametrize("store", [mapped, zarred])
def test_other_arguments_on_disk(store, tmp_path):
    x = store(tmp_path, np.tile(W, (3, 1)))
    assert_allclose(fit_line(X, Y, weights=x).params, lines(weights=W))
    assert_allclose(fit_line(x, Y).params, lines(W))
    assert_allclose(jax.jit(lambda y: fit_line(x, y).params)(Y), lines(W), rtol=1e-4)
    (tmp_path / "other").mkdir()
    assert_allclose(fit_regression(store(tmp_path / "other", X[:, None]), Y).params, PARAMS)


@pytest.mark.usefixtures("small_tiles")
@pytest.mark.parametrize("zarr_format", [2, 3])
@pytest.mark.parametrize(
    "encoding",
    [
        {"dtype": "i2", "scale_factor": 0.01, "add_offset": 5.0, "_FillValue": -32767},
        {"dtype": "i2", "scale_factor": 0.01, "_FillValue": 0},
        {
            "dtype": "i1",
            "scale_factor": 0.1,
            "add_offset": -9,
            "_FillValue": -1,
            "_Unsigned": "true",
        },
        {"dtype": "i4", "_FillValue": -9999},
        {"dtype": "f4", "_FillValue": -9999.9},
        {"dtype": "f8", "missing_value": 1e20, "_FillValue": None},
    ],
    ids=str,
)
def test_zarr_is_decoded_as_by_xarray(encoding, zarr_format):
    store, dataset = {}, xr.Dataset({"y": (("id", "t"), Y), "one": ("t", Y[1])})
    for variable in dataset.values():
        variable.encoding = dict(encoding)
    dataset.to_zarr(store, zarr_format=zarr_format, consolidated=False)
    decoded = xr.open_zarr(store, consolidated=False).y.to_numpy().astype(float)
    assert np.isnan(decoded[1, 2])
    group, expected = zarr.open_group(store), lines(X, decoded)
    fit = fit_line(X, group["y"])
    assert_allclose(fit.params, expected)
    assert_allclose(fit.residuals(X, group["y"]), decoded - expected @ [X, X**0], atol=1e-12)
    assert_allclose(fit_line(X, group["one"]).params, expected[1])
    assert_allclose(fit_line(da.from_array(X), group["y"]).params, expected)


@pytest.mark.parametrize("zarr_format", [2, 3])
@pytest.mark.parametrize(("dtype", "fill_value"), [("f8", -9999), ("i2", -9999), ("u1", 255)])
def test_unwritten_zarr_chunks_are_gaps(dtype, fill_value, zarr_format):
    options = {"dtype": dtype, "fill_value": fill_value, "zarr_format": zarr_format}
    y = zarr.create_array({}, shape=(3, 8), chunks=(1, 2), **options)
    y[:2, :5] = np.tile(1 + 2 * X[:5], (2, 1))
    fit = fit_line(X, y)
    assert_array_equal(fit.count, [5, 5, 0])
    assert_allclose(fit.params[:2], [[2, 1]] * 2)


def test_zarr_chunks_of_zeros_are_data():
    counts = np.tile(np.maximum(X - 4, 0), (3, 1))
    y = zarr.create_array({}, data=counts, chunks=(1, 2))
    assert y.nchunks_initialized < y.nchunks
    assert_allclose(fit_line(X, y).params, lines(X, counts))


@pytest.mark.usefixtures("small_tiles")
def test_a_rectilinear_zarr_grid():
    with zarr.config.set({"array.rectilinear_chunks": True}):
        y = zarr.create_array({}, data=CUBE, chunks=[[3, 40, 7], [1, 2], [5, 3]])
    assert_allclose(fit_line(X, y).params, SCALES * PARAMS)


def test_a_store_is_never_read_whole(monkeypatch):
    monkeypatch.setattr(streaming, "TILE", 1 << 19)
    y = zarr.create_array({}, shape=(4096, 4096), chunks=(128, 4096), dtype="f8", fill_value=1.0)
    x = np.arange(4096.0)
    fit_line(x, y[:128])
    tracemalloc.start()
    fit = fit_line(x, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert_allclose(fit.intercept, 1)
    assert peak < y.nbytes / 4


@pytest.mark.usefixtures("small_tiles")
def test_progress(tmp_path, capsys, monkeypatch):
    y = mapped(tmp_path, CUBE)
    monkeypatch.setattr(progress, "PATIENCE", 1000)
    fit_line(X, y, progress=True)
    monkeypatch.setattr(progress, "PATIENCE", 0)
    fit_line(X, y)
    fit_line(X, y, progress=False)
    assert capsys.readouterr().err == ""
    fit_line(X, y, progress=True)
    assert "150/150" in capsys.readouterr().err
    monkeypatch.setattr("sys.stderr.isatty", lambda: True)
    fit_line(X, y)
    assert "150/150" in capsys.readouterr().err
    with pytest.raises(TypeError, match="progress must be"):
        fit_line(X, y, progress="yes")


def test_ctrl_c_drops_the_remaining_blocks(monkeypatch, request):
    # A shell starts its background jobs with the signal ignored.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, before))
    monkeypatch.setattr(host, "CPU_BLOCK", 16 * 4)
    y, begun, window = np.tile(Y[0], (4000, 1)), [], host.window
    fit_line(X, y[:8])

    def slowly(*arguments):
        begun.append(arguments[1])
        if arguments[1].start == 80:
            signal.raise_signal(signal.SIGINT)
        time.sleep(0.01)
        return window(*arguments)

    monkeypatch.setattr(host, "window", slowly)
    with pytest.raises(KeyboardInterrupt):
        fit_line(X, y)
    time.sleep(0.1)
    stopped = len(begun)
    time.sleep(0.1)
    assert len(begun) == stopped < 200
