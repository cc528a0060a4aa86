"""`vehicle-agent samples`."""

import numpy as np
import pytest
from click.testing import CliRunner

from agent.cli import main
from agent.samples.batch import Batch
from agent.samples.store.sample_store import SampleStore
from tests.agent.samples.tasks import GRIP, SIGNS, change_task, signs
from tests.support import browser


@pytest.fixture
def samples(unit):
    return lambda *words: CliRunner().invoke(main, ["samples", *map(str, words), "--home", str(unit.path)])


def test_the_npz_holds_what_was_added_in_its_order_and_the_test_apart(unit, samples, tmp_path):
    added, test = signs(1500), signs(3, seed=1)
    SampleStore(unit.samples).add("signs", SIGNS, [added])
    SampleStore(unit.samples).add("signs", SIGNS, [test], test=True)
    for options, batch in ([], added), (["--test"], test):
        assert samples("signs", "--out", tmp_path / "a.npz", *options).exit_code == 0
        with np.load(tmp_path / "a.npz") as saved:
            for name, array in zip(("x", "y", "group"), batch, strict=True):
                np.testing.assert_array_equal(saved[name], array, strict=True)


def test_an_export_is_read_back_by_name_even_where_names_are_numbers(unit, samples, add_data, tmp_path):
    spec = change_task(unit, "signs", classes=("1", "2", "3")).tasks["signs"]
    SampleStore(unit.samples).add("signs", spec, [signs(30)])
    samples("signs", "--out", tmp_path / "a.npz")
    change_task(unit, "signs", classes=("3", "0", "1", "2"))
    assert "Skipped 30 already stored" in add_data("signs", tmp_path / "a.npz").output


def test_only_what_the_model_cannot_use_is_dropped_and_only_when_asked(unit, samples):
    SampleStore(unit.samples).add("signs", SIGNS, [signs(5, label=0), signs(4, seed=1, label=1)])
    SampleStore(unit.samples).add("old", SIGNS, [signs(2)])
    change_task(unit, "signs", classes=("bus", "give way"))
    assert "5 of signs kept but not used" in samples("signs").output
    assert samples("signs", "--drop-unused").output.splitlines() == [
        "Dropped 5 that the model cannot use.",
        "signs has 4 to train on, 0 held out to judge models, 0 to test.",
    ]
    assert "Dropped 2" in samples("old", "--drop-unused").output


@pytest.mark.parametrize(
    ("out", "cause"), [("a.csv", "must end in"), ("no/a.npz", "no folder"), ("a.npz", "no training")]
)
def test_a_wrong_request_writes_nothing(unit, samples, tmp_path, out, cause):
    result = samples("signs", "--out", tmp_path / out)
    assert result.exit_code == 1 and cause in result.output
    assert list(tmp_path.iterdir()) == [unit.path] and not unit.samples.exists()


def test_the_page_shows_each_class_under_its_name_as_text(unit, samples, tmp_path):
    odd = '"><script>alert(1)</script>'
    spec = change_task(unit, "signs", classes=("stop", odd, "empty")).tasks["signs"]
    SampleStore(unit.samples).add("signs", spec, [signs(100, label=0), signs(2, seed=1, label=1)])
    samples("signs", "--out", tmp_path / "a.html")
    with browser.opened((tmp_path / "a.html").as_uri()) as page:
        headings = ["stop 48 of 100, from oldest to newest", f"{odd} 2", "empty none"]
        assert page.locator("h2").all_inner_texts() == headings
        assert page.evaluate("[...document.images].map(image => image.naturalWidth)") == [16] * 50


def test_the_page_draws_signals_with_their_targets(unit, samples, tmp_path):
    batch = Batch(np.zeros((1, 2, 3), "f4"), np.array([[1.5, -2]], "f4"), np.array([0]))
    SampleStore(unit.samples).add("grip", GRIP, [batch])
    samples("grip", "--out", tmp_path / "a.html")
    page = (tmp_path / "a.html").read_text(encoding="utf-8")
    assert page.count("<polyline") == 3 and "→ 1.5, -2" in page and "nan" not in page
