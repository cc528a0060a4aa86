import pytest

from fleetlink.config.fleet import FleetSettings, Rounds
from fleetlink.config.settings import build_settings, parse_overrides
from fleetlink.errors import UserError
from fleetlink.io.files import read_toml
from fleetlink.protocol.convergence import converged_round


@pytest.mark.parametrize(
    "content",
    [
        b'codec = "float32"\n[rounds]\ndeadline_s = 5\n',
        b'\xef\xbb\xbfcodec = "float32"\r\n\r\n[rounds]\r\ndeadline_s = 5.0\r\n',
        b'Codec = " Float32"\n[ROUNDS]\nDeadline-S = "5"',
        b'codec = "float32"\n"rounds.deadline_s" = 5',
    ],
)
def test_a_file_reads_the_same_however_it_is_saved(tmp_path, content):
    (tmp_path / "epc.toml").write_bytes(content)
    settings = build_settings(FleetSettings, {"epc.toml": read_toml(tmp_path / "epc.toml")})
    assert settings == FleetSettings(codec="float32", rounds=Rounds(deadline_s=5))


def test_overrides_win_and_leave_the_rest():
    overrides = parse_overrides(["rounds.deadline_s=7", "share_positions=True", 'codec="float32"'])
    settings = build_settings(
        FleetSettings, {"file": {"rounds": {"deadline_s": 5, "min_vehicles": 3}}, "--set": overrides}
    )
    assert settings == FleetSettings(
        Rounds(deadline_s=7, min_vehicles=3), share_positions=True, codec="float32"
    )


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("rounds.deadline=5", "--set: unknown key rounds.deadline. Did you mean rounds.deadline_s?"),
        ("rounds.deadline_s=1,5", "--set: rounds.deadline_s = '1,5' is not a number"),
        ("rounds.deadline_s=nan", "--set: rounds.deadline_s = 'nan' is not a number"),
        ("rounds.deadline_s=-1", "--set: rounds.deadline_s = -1.0: Expected float > 0"),
        ("rounds.min_vehicles=two", "--set: rounds.min_vehicles = 'two' is not a whole number"),
        ("rounds.min_vehicles=99999999999999999999", "is not a whole number"),
        ("share_positions=perhaps", "--set: share_positions = 'perhaps' is not true or false"),
        ("codec=zip", "--set: codec = 'zip' is not one of compact, float32"),
        ("rounds=5", "--set: rounds is a table"),
        ("codec", "expected KEY=VALUE"),
    ],
)
def test_a_wrong_setting_is_named(override, message):
    with pytest.raises(UserError) as error:
        build_settings(FleetSettings, {"file": {}, "--set": parse_overrides([override])})
    assert message in str(error.value)


def test_convergence_is_the_first_round_to_complete_three_small_changes():
    assert converged_round([0.1, 0.5, 0.504, 0.508, 0.6, 0.601, 0.598, 0.6, 0.6]) == 7
    assert converged_round([0.5, 0.5, 0.5]) is None
    assert converged_round([0.1, 0.2, 0.3, 0.4, 0.5]) is None
