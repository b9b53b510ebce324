"""The code in the manual and the examples runs."""

import importlib.util
import re
import runpy
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [
    p for p in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))] if "```python" in p.read_text()
]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    for block in re.findall(r"```python\n(.*?)```", page.read_text(), re.S):
        if "import torch" in block and not importlib.util.find_spec("torch"):
            pytest.skip("the rest of this page needs PyTorch")
        exec(block, names)
    assert "jaxfit" in names


def test_sensor_drift(capsys):
    names = runpy.run_path(str(ROOT / "examples" / "sensor_drift.py"))
    assert "4,980 OK" in capsys.readouterr().out
    errors = (names["fit"].slope - names["drift"][:, 0]) / names["fit"].stderr[:, 0]
    assert errors[names["fit"].ok].std() == pytest.approx(1, abs=0.05)


def run(example):
    return runpy.run_path(str(ROOT / "examples" / f"{example}.py"))


def test_fleet_drift(capsys):
    names = run("fleet_drift")
    assert "1,999 OK" in capsys.readouterr().out
    errors = (names["table"].slope - names["drift"]) / names["table"].slope_stderr
    assert errors.std() == pytest.approx(1, abs=0.05)


@pytest.mark.slow
def test_lifetime_image():
    names = run("lifetime_image")
    error = (names["image"] / names["lifetime"] - 1)[names["brightness"] > 20]
    assert abs(error.mean()) < 0.01
    assert error.std() < 0.07


def test_training_through_a_fit():
    assert run("training_through_a_fit")["coefficient"] == pytest.approx(0.7, abs=0.005)


def test_trend_map():
    names = run("trend_map")
    assert abs(names["trends"].slope.mean("lon") - names["warming"]).max() < 0.002
