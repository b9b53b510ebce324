import gc
import os
import re
from pathlib import Path

import jax
import pytest

DATA = Path(__file__).parents[2] / "shared" / "data"

os.environ["MPLBACKEND"] = "agg"


def pytest_addoption(parser):
    parser.addoption(
        "--minimal",
        action="store_true",
        help="skip what needs a library other than jax, numpy, scipy, pytest and chex",
    )


def _skip_if_absent(report, config):
    absent = re.search(r"ModuleNotFoundError: (?!.*'jax)(.*)", str(report.longrepr))
    if report.failed and absent and config.getoption("minimal"):
        report.outcome, report.longrepr = "skipped", (report.fspath, 0, absent[1])
    return report


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    return _skip_if_absent((yield), collector.config)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    return _skip_if_absent((yield), item.config)


@pytest.fixture
def data():
    """The folder of public data sets, which lies beside the checkout."""
    if not DATA.is_dir():
        pytest.skip("the public data sets in ../shared/data are absent")
    return DATA


@pytest.fixture(autouse=True, scope="session")
def _share_compiled_code(tmp_path_factory):
    """Between the modules and workers of one run, unless the caller has a cache already."""
    if jax.config.jax_compilation_cache_dir is None:
        own = tmp_path_factory.getbasetemp()
        folder = own.parent if "PYTEST_XDIST_WORKER" in os.environ else own
        jax.config.update("jax_compilation_cache_dir", str(folder / "compiled"))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)


@pytest.fixture(autouse=True, scope="module")
def _drop_compiled_code():
    """Each compiled fusion takes memory mappings, and Linux allows a process only 65,530."""
    yield
    jax.clear_caches()
    gc.collect()


@pytest.fixture
def x64():
    """Tests run with x64 off, as users do, unless they ask for this."""
    with jax.enable_x64(True):
        yield


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    for item in items:
        if (dear := item.get_closest_marker("slow_for")) and item.callspec.id in dear.args:
            item.add_marker(pytest.mark.slow)
    # Tests that share compilations go to one worker: those of a model, or else of a file.
    if config.pluginmanager.hasplugin("xdist"):
        for item in items:
            model = getattr(item, "callspec", None) and item.callspec.params.get("model")
            item.add_marker(pytest.mark.xdist_group(getattr(model, "name", item.path.stem)))
