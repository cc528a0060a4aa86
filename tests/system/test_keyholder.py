"""A keyholder is set up as the manual says, and serves a fleet of real processes."""

import json
import shutil
import signal

import pytest
from click.testing import CliRunner

from agent import Predictor
from agent.cli import main as agent
from agent.doctor import CHECKS
from agent.doctor.finding import Examination
from agent.settings import load_settings
from epc_server.cli import main as epc_server
from epc_server.core.masked.unmasking import AWAY, NOT_ADMITTED
from fleetlearn.model_file import load_model
from hw_tests.datasets import DIGITS_MODEL, load_digits
from hw_tests.local_fleet import KEYHOLDER, LocalFleet


def run(program, *arguments, fails=False):
    result = CliRunner().invoke(program, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == fails, result.output
    return result.output


@pytest.fixture
def local(tmp_path, monkeypatch):
    """A masked fleet, whose keyholder has joined it."""
    monkeypatch.chdir(tmp_path)
    with LocalFleet(tmp_path, load_model(str(DIGITS_MODEL), 0)) as local:
        with local.fleet.settings_file.open("a") as file:
            file.write("\n[aggregation]\nmasked = true\n")
        run(epc_server, "keyholder", "init", "holder")
        run(epc_server, "keyholder", "enroll", "fleet", "holder/keyholder.request", "--out", "invitation")
        run(epc_server, "keyholder", "join", "holder", "invitation")
        yield local


def card_of(name):
    run(agent, "mask-card", "--home", name, "--out", f"{name}.card")
    return f"{name}.card"


@pytest.mark.long
@pytest.mark.parametrize("workers", [0, 2])
def test_a_masked_fleet_learns_and_waits_for_its_keyholder(local, tmp_path, workers):
    digits = load_digits()["digits"]
    for name in "abc":
        local.add_car(name, {"digits": digits.train})
        card_of(name)
        local.start_car(name, {"position.source": "fixed:44.49,11.33,10,90", "v2v.profile": "wifi"})
    run(epc_server, "keyholder", "admit", "holder", "a.card", "b.card")
    shutil.copytree("holder", "backup")
    local.start_keyholder(tmp_path / "holder")
    rounds = {"rounds.min_interval_s": 1, "rounds.deadline_s": 3}
    local.start_epc(rounds | {"dashboard.enabled": False, "intake.workers": workers})
    local.wait_until(lambda: NOT_ADMITTED in str(local.epc_status()["vehicles"]["c"]), "c to be refused")
    local.wait_until(lambda: f"c: refused: {NOT_ADMITTED}" in local.epc_status()["cause"], "the cause")
    assert local.epc_status()["step"] == 0
    assert "updates are masked, in groups of at least 3" in run(epc_server, "status", "fleet")
    assert "masks        in groups of at least 3" in run(agent, "status", "--home", "a")

    for folder in ("holder", "backup"):
        run(epc_server, "keyholder", "admit", folder, "c.card")
    local.wait_until(lambda: local.epc_status()["step"] >= 2, "two rounds")
    local.stop(KEYHOLDER, signal.SIGKILL)
    local.wait_until(lambda: AWAY in local.epc_status()["cause"], "the EPC to miss the keyholder")
    local.wait_until(lambda: AWAY in str(local.car_status("a")["waiting_for"]), "a car to hear of it")
    assert AWAY in run(epc_server, "status", "fleet")

    step = local.epc_status()["step"]
    local.start_keyholder(tmp_path / "backup")
    local.wait_until(lambda: local.epc_status()["step"] >= step + 4, "rounds under the restored keyholder")
    audit = json.loads(run(epc_server, "audit", "fleet", "--json"))
    assert all(audit["trials"][0]["vehicles"][name]["updates_counted"] >= 6 for name in "abc")
    with Predictor(local.units["a"].path, "digits") as predictor:
        assert (predictor.predict(digits.test.x).argmax(1) == digits.test.y).mean() > 0.6


def test_the_keyholder_admits_only_cars_that_trust_it_and_each_key_once(local, tmp_path):
    def refusal(*cards):
        return run(epc_server, "keyholder", "admit", "holder", *cards, fails=True)

    unit = local.add_car("a")
    card = json.loads((tmp_path / card_of("a")).read_text())
    (tmp_path / "twin.card").write_text(json.dumps(card | {"vehicle": "twin"}))
    (tmp_path / "abroad.card").write_text(json.dumps(card | {"fleet": card["mask_key"]}))
    assert "one unit would count as two" in refusal("a.card", "twin.card")
    assert "another fleet" in refusal("abroad.card")
    assert "is not a card" in refusal("invitation")

    pinned = unit.settings_file.read_text()
    key = run(epc_server, "keyholder", "init", "other").split()[4].strip(".")
    unit.settings_file.write_text(
        pinned.partition("[masking]")[0] + f'[masking]\nkeyholder = " {key.upper()}"'
    )
    assert "trusts another keyholder" in refusal(card_of("a"))
    assert not list((tmp_path / "holder/cars").iterdir())
    assert "for another keyholder" in run(epc_server, "keyholder", "join", "other", "invitation", fails=True)

    unit.settings_file.write_text(pinned.partition("[masking]")[0])
    assert "names no keyholder" in run(agent, "mask-card", "--home", "a", "--out", "a.card", fails=True)


def test_the_doctor_misses_a_mask_key_and_revoking_names_the_card(local):
    unit = local.add_car("a")
    exam = Examination(unit, load_settings(unit), None)
    assert CHECKS["masks"](exam).result == "failed"
    card_of("a")
    assert CHECKS["masks"](exam).result == "ok"
    assert "delete cars/a.card" in run(epc_server, "revoke", "fleet", "a")


def test_a_mask_key_that_came_with_the_enrolment_is_replaced(local):
    unit = local.add_car("a")
    unit.mask_secret_file.write_bytes(planted := bytes(32))
    card_of("a")
    assert unit.identity().mask_keys.secret != planted
    assert unit.mask_secret_file.stat().st_mode & 0o077 == 0
