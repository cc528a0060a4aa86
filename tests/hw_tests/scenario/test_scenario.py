import re
from pathlib import Path

import numpy as np
import pytest

from fleetlink.errors import UserError
from hw_tests.learning.data import deal, model_for
from hw_tests.links.coverage import CellularSettings, Hole
from hw_tests.links.reach import RadioSettings
from hw_tests.scenario import BUILT_IN, Car, Fault, Scenario, expectations, load_scenario
from hw_tests.scenario.keys import TaskFiles
from hw_tests.virtual import results
from hw_tests.virtual.plan import make_plan

MODEL = """
[tasks.signs]
shape = [8, 8]
classes = ["stop", "go"]
"""


def write(folder, text):
    (folder / "road.toml").write_text(text)
    return str(folder / "road.toml")


def save_samples(path, count, seed):
    random = np.random.default_rng(seed)
    np.savez(path, x=random.integers(0, 256, (count, 8, 8), np.uint8), y=np.arange(count) % 2)


def images(*batches):
    return {x.tobytes() for batch in batches for x in batch.x}


def test_the_built_in_scenarios_are_the_papers_and_the_products():
    loaded = {name: load_scenario(name) for name in BUILT_IN}
    assert {name: (each.vehicles, each.range_m, each.model) for name, each in loaded.items()} == {
        "paper-20-100": (20, 100, "paper"),
        "paper-20-500": (20, 500, "paper"),
        "paper-50-100": (50, 100, "paper"),
        "streets": (7, 300, "drive"),
        "convoy": (5, 300, "vision"),
        "city": (20, 300, "vision"),
    }


def test_paths_start_from_the_file_and_those_typed_from_the_working_folder(tmp_path, monkeypatch):
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
    scenario = load_scenario(write(tmp_path, 'model = "m.toml"\ndata = "old"'), ["data=new"])
    assert (scenario.model, scenario.data) == (str(tmp_path / "m.toml"), str(tmp_path / "work" / "new"))


def test_a_folder_of_drives_sets_the_number_of_cars(tmp_path):
    for name in ("a.nmea", "b.gpx", "c.NMEA", "README.md", "._a.nmea"):
        (tmp_path / name).touch()
    assert load_scenario("city", [f"mobility={tmp_path}"]).vehicles == 3
    assert load_scenario("city", [f"mobility={tmp_path}", "vehicles=2"]).vehicles == 2


def test_lists_and_loosely_spelled_cars_can_be_typed():
    scenario = load_scenario("city", ['faults=[{kind="Tunnel", car="Car 3", at_s=5}]', "cars.car7.train_s=9"])
    assert (scenario.faults[0].kind, scenario.faults[0].car) == ("tunnel", "car03")
    assert scenario.car("car07").train_s == 9


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("vehicle = 3", "unknown key vehicle. Did you mean vehicles?"),
        ("vehicles = 0", "vehicles = 0"),
        ("vehicles = 1000000", "vehicles = 1000000"),
        ("vehicles = 1", "epc.rounds.min_vehicles"),
        ("method = 'fedsgd'", "not one of alone, central, ditto"),
        ("unit.v2v.rang_m = 3", "unknown key v2v.rang_m"),
        ("epc.rounds.deadline = 3", "Did you mean rounds.deadline_s?"),
        ("cars.car02.unit.uplink.enable = false", "cars.car02.unit: unknown key uplink.enable"),
        ("cars.car21.train_s = 3", "no car 'car21', only car01 to car20"),
        ("mobility = 'nowhere.sumocfg'", "nowhere.sumocfg does not exist"),
        ("faults = [{kind = 'tunnel', at_s = 1}]", "tunnel needs a car"),
        ("faults = [{kind = 'tunnel', car = 'car01'}]", "either at_s or at_round"),
        ("faults = [{kind = 'tunnel', car = 'bus', at_s = 1}]", "faults[0].car: there is no car 'bus'"),
        ("expect = ['good accuracy']", "cannot read 'good accuracy'"),
    ],
)
def test_a_mistake_is_named(tmp_path, text, message):
    with pytest.raises(UserError) as error:
        make_plan("test", load_scenario(write(tmp_path, text), ["train=false"]))
    assert message in str(error.value)


def test_expectations_compare_figures_and_null_meets_nothing():
    summary = {"tasks": {"signs": {"own_mix": 0.9, "converged_round": None}}}
    texts = ["tasks.signs.own_mix >= 90%", "tasks.signs.own_mix<.9", "tasks.signs.converged_round != 3"]
    assert [verdict["met"] for verdict in expectations.judge(texts, summary)] == [True, False, False]
    with pytest.raises(UserError, match=r"Did you mean tasks\.signs\.own_mix"):
        expectations.check_keys(["tasks.signs.ownmix > 0"], summary)


def test_cars_get_their_own_samples_or_dealt_ones_and_never_the_tests(tmp_path):
    (tmp_path / "model.toml").write_text(MODEL)
    save_samples(tmp_path / "pool.npz", 200, seed=1)
    save_samples(tmp_path / "own.npz", 40, seed=2)
    text = """
        vehicles = 4
        model = "model.toml"
        tasks.signs.train = "pool.npz"
        cars.car01.data.signs = "own.npz"
        cars.car02.data = {}
    """
    scenario = load_scenario(write(tmp_path, text))
    dealt = deal(scenario, model_for(scenario))
    own, none, *shared = (list(dealt.train[name].values()) for name in scenario.names)
    assert (len(images(*own)), none, len(images(*shared[0], *shared[1]))) == (34, [], 170)
    assert len(images(dealt.test["signs"])) == 36
    assert len(images(*own, *shared[0], *shared[1], dealt.test["signs"])) == 240


def test_validation_leaves_the_test_sets_alone():
    test, validation = (load_scenario("convoy", [f"score_on={split}"]) for split in ("test", "validation"))
    official, dealt = deal(test, model_for(test)), deal(validation, model_for(validation))
    trained_on = images(*(hand["digits"] for hand in dealt.train.values() if "digits" in hand))
    assert not images(dealt.test["digits"]) & (images(official.test["digits"]) | trained_on)


def test_the_manual_names_every_key_and_its_examples_load(tmp_path):
    page = (Path(__file__).parents[3] / "docs" / "bench.md").read_text()
    for kind in (Scenario, Car, Fault, TaskFiles, RadioSettings, CellularSettings, Hole):
        assert [
            key for key in kind.__struct_fields__ if not re.search(rf"[`.]{key}[`.]|\n{key} =", page)
        ] == []
    faults, own_data = (
        load_scenario(write(tmp_path, text)) for text in re.findall("```toml(.*?)```", page, re.S)
    )
    results.check_expectations(make_plan("faults", faults)[0])
    assert own_data.car("car02").data == {}
