"""Folders that the released code has made and trained go on under today's code, with nothing lost.

Both run as real processes. They are watched through commands and documented outputs, since internals change.
"""

import json
import re
import shutil
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
from safetensors.numpy import load_file

from hw_tests.datasets import load_digits
from hw_tests.local_fleet import free_port
from tests.support.released import TODAY, UNITS, site_in, unpack_release

pytestmark = pytest.mark.long

MODEL = """\
[encoder.camera]
module = "mlp"
shape = [8, 8]
options = { widths = [32, 32] }

[tasks.digits]
shape = [8, 8]
classes = ["0", "1", "2", "3", "4", "5", "6", "7", "8", "9"]
augment = false

[tasks.parity]
shape = [8, 8]
classes = ["even", "odd"]
decoder = "linear"
augment = false
"""
UNIT_SETTINGS = """
[trainer]
priority = "normal"

[governor]
max_load = 1
cpu_budget_cores = 1
"""
# Its steps are small, so that its noise does not decide what the fleet learns. Nor may they set the clip.
PRIVACY = "\n[privacy]\nepsilon = 8\nlearning_rate = 0.01\n"
ROUNDS = (
    "rounds.min_interval_s=0.2",
    "training.steps=60",
    "aggregation.clip_ratio=0",
    "dashboard.enabled=false",
)
# At so slow a rate a decoder barely moves, unless it was lost. The release already runs with these, since
# a unit may train once more before it hears of a new policy.
LAST_ROUNDS = (*ROUNDS, "rounds.stop_at=5", "training.learning_rate=1e-6")


@pytest.fixture(scope="module")
def released_code(tmp_path_factory):
    return unpack_release(tmp_path_factory.mktemp("release"))


def adding(unit, task):
    """These say how many samples the unit has, and add none when they are run again."""
    return [
        f"vehicle-agent add-data {task} @{task}-train.npz --home @{unit}",
        f"vehicle-agent add-data {task} @{task}-test.npz --test --home @{unit}",
    ]


STORES = [("plain", "digits"), ("plain", "parity"), ("private", "digits")]
ADDING = [line for store in STORES for line in adding(*store)]


def sample_counts(output):
    return re.search(r"([\d,]+) to train on, ([\d,]+) held out.*, ([\d,]+) to test", output).groups()


def found(site):
    for task, data in load_digits().items():
        np.savez(site.folder / f"{task}-train.npz", x=data.train.x, y=data.train.y)
        np.savez(site.folder / f"{task}-test.npz", x=data.test.x, y=data.test.y)
    (site.folder / "model.toml").write_text(MODEL)
    site.released(
        f"epc-server init @fleet --model @model.toml --port {free_port()}",
        *(f"epc-server enroll @fleet {unit} --out @{unit}" for unit in UNITS),
        *ADDING,
    )
    for unit in UNITS:
        with (site.folder / unit / "agent.toml").open("a") as settings:
            settings.write(UNIT_SETTINGS + PRIVACY * (unit == "private"))


def train(site):
    """Trial 0 has rounds 1 to 3, and trial 1 rounds 5 to 7. The units' updates to 7 are left waiting."""
    code, epc = site.released_code, (*ROUNDS, "rounds.stop_at=3")
    site.start(code, "epc", *epc)
    for unit in UNITS:
        site.start(code, unit)
    site.wait_until(lambda: site.has_logged("fleet", "round", round=3), "the first trial")
    site.released("epc-server new-trial @fleet")
    site.wait_until(lambda: site.has_logged("fleet", "round", round=7), "the second trial")
    assert site.stop("epc") == [0]
    # This round cannot close, so the updates stay with their units.
    site.start(code, "epc", *LAST_ROUNDS, "rounds.min_vehicles=3")
    site.wait_until(lambda: all(site.has_logged(unit, "update_trained", base=7) for unit in UNITS), "updates")
    assert site.stop("epc", *UNITS) == [0, 0, 0]


@pytest.fixture(scope="module")
def before(released_code, tmp_path_factory):
    """The folders as the release has left them, and what it says of them."""
    out = tmp_path_factory.mktemp("said")
    with site_in(tmp_path_factory.mktemp("released"), released_code) as site:
        found(site)
        train(site)
    with ThreadPoolExecutor() as beside:
        predictions = beside.submit(site.released_predictions, out)
        decoder = site.decoder(released_code, out)
        fleet, plain, private, evaluated, *others = site.released(
            "epc-server status @fleet --json",
            *(f"vehicle-agent status --json --home @{unit}" for unit in UNITS),
            "vehicle-agent evaluate --json --home @plain",
            f"epc-server report @fleet --trial 0 --out {out}/report",
            *(f"epc-server export @fleet --round {n} --out {out}/{n}.safetensors" for n in (0, 2, 6, 7)),
            *ADDING,
        )
    return SimpleNamespace(
        folder=site.folder,
        out=out,
        fleet=json.loads(fleet),
        units={"plain": json.loads(plain), "private": json.loads(private)},
        evaluated=[json.loads(line) for line in evaluated.splitlines()],
        counts=[sample_counts(output) for output in others[-len(ADDING) :]],
        predictions=predictions.result(),
        decoder=decoder,
    )


@pytest.fixture
def site(before, released_code, tmp_path):
    shutil.copytree(before.folder, tmp_path / "site")
    with site_in(tmp_path / "site", released_code) as site:
        yield site


def files(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def pick(status, *keys):
    return {key: status[key] for key in keys}


def assert_samples_and_archive_are_whole(site, before):
    outputs = [site.today(line) for line in ADDING]
    assert all(output.startswith("Added 0 ") for output in outputs), outputs
    assert [sample_counts(output) for output in outputs] == before.counts
    assert files(site.folder / "fleet/trials/0") == files(before.folder / "fleet/trials/0")
    site.today("epc-server report @fleet --trial 0 --out @report")
    then, now = (json.loads((each / "report/summary.json").read_text()) for each in (before.out, site.folder))
    assert (
        (now["rounds"], now["updates"]["counted"]) == (then["rounds"], then["updates"]["counted"]) == (3, 6)
    )
    assert now["tasks"]["digits"]["reported"] == then["tasks"]["digits"]["reported"]
    for number in (0, 2, 6, 7):
        site.today(f"epc-server export @fleet --round {number} --out @{number}.safetensors")
        np.testing.assert_equal(
            *(load_file(each / f"{number}.safetensors") for each in (site.folder, before.out))
        )


def assert_predicts_no_worse(site, before, stores, margin):
    """The margin is for class counts, which the release adds to its answers, and for what is learnt since."""
    for unit, task in stores:
        then = site.accuracy(task, before.predictions[unit, task])
        assert then > 0.6 and site.accuracy(task, site.predictions(unit, task)) >= then - margin


def test_the_stopped_folders_read_the_same(site, before):
    fleet, keys = site.fleet_status(), ("round", "step", "trial", "encoder_sha256")
    assert pick(fleet, *keys) == pick(before.fleet, *keys)
    for unit in UNITS:
        assert fleet["vehicles"][unit]["updates_counted"] == 6
        status, keys = site.unit_status(unit), ("name", "round", "encoder_sha256", "updates_trained")
        assert pick(status, *keys) == pick(before.units[unit], *keys)
        assert status["updates_trained"] == 7
    spent = before.units["private"]["privacy"]
    assert pick(site.unit_status("private")["privacy"], *spent) == spent and spent["epsilon"] > 0
    assert "can check only what follows round 7" in site.today("epc-server audit @fleet")
    assert_samples_and_archive_are_whole(site, before)
    assert_predicts_no_worse(site, before, STORES, margin=0.01)
    [evaluated] = site.commands(TODAY, "vehicle-agent evaluate --json --home @plain")
    for then, now in zip(before.evaluated, map(json.loads, evaluated.splitlines()), strict=True):
        assert pick(now, "task", "samples") == pick(then, "task", "samples")
        assert now["accuracy"] >= then["accuracy"] - 0.01


def test_the_fleet_goes_on_where_the_release_stopped(site, before):
    def reaches(number):
        site.wait_until(
            lambda: (
                {site.fleet_status()["round"], *(site.unit_status(u)["round"] for u in UNITS)} == {number}
            ),
            f"all to hold round {number}",
        )

    site.start(TODAY, "epc", *LAST_ROUNDS)
    for unit in UNITS:
        site.start(TODAY, unit)
    reaches(9)
    for unit in UNITS:
        counted = [each["base"] for each in site.events("fleet", "update_counted") if each["vehicle"] == unit]
        trained = [each["base"] for each in site.events(unit, "update_trained")]
        assert counted == trained == [0, 1, 2, 4, 5, 6, 7, 8]
        assert site.fleet_status()["vehicles"][unit]["updates_counted"] == 8
    then, now = before.units["private"]["privacy"], site.unit_status("private")["privacy"]
    assert now["rounds"] == then["rounds"] + 1 and now["epsilon"] > then["epsilon"]

    site.today("epc-server pause @fleet")
    site.today("epc-server rollback @fleet 7")
    reaches(10)
    assert {site.unit_status(unit)["encoder_sha256"] for unit in UNITS} == {before.fleet["encoder_sha256"]}
    site.wait_until(lambda: all(site.served_round(unit, "digits") > 7 for unit in UNITS), "today's models")
    held = site.unit_status("plain")
    said = site.today(f"epc-server audit @fleet --key {held['fleet_key']} --holds {held['record']}")
    assert "verifies, from round 8 to 10" in said and "Rounds up to 7 were signed by a release" in said
    assert site.stop("epc", *UNITS) == [0, 0, 0]
    assert_predicts_no_worse(site, before, [(unit, "digits") for unit in UNITS], margin=0.05)
    decoder = site.decoder(TODAY, site.folder)
    assert decoder.keys() == before.decoder.keys()
    assert 0 < max(abs(decoder[name] - weights).max() for name, weights in before.decoder.items()) < 1e-3
    assert_samples_and_archive_are_whole(site, before)


def test_a_unit_that_is_not_upgraded_predicts_and_is_named(site, before, tmp_path):
    def needs_an_upgrade():
        return any("upgrade" in problem for problem in site.fleet_status()["vehicles"]["plain"]["problems"])

    site.start(TODAY, "epc", *ROUNDS, "rounds.stop_at=4", "rounds.min_vehicles=1")
    site.start(site.released_code, "plain")
    assert needs_an_upgrade()  # by its last report, as for a car without a modem
    site.wait_until(lambda: "runs another release" in str(site.fleet_status()), "the EPC to hear the unit")
    assert needs_an_upgrade()
    np.testing.assert_equal(site.released_predictions(tmp_path), before.predictions)

    assert site.stop("plain") == [0]
    site.start(TODAY, "plain")
    site.wait_until(lambda: site.fleet_status()["round"] == 8, "the waiting update to count")
    site.wait_until(lambda: not needs_an_upgrade(), "the EPC to see the upgrade")
    assert site.fleet_status()["vehicles"]["plain"]["updates_counted"] == 7
