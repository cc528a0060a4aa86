import pytest

from fleetlink.security.redaction import redact, redact_all


@pytest.mark.parametrize(
    ("text", "redacted"),
    [
        ("a remedy: fixed:44.49,11.34,10,90: no position yet", "a remedy: fixed:[position]: no position yet"),
        ("Fixed : −44.49, 11.34: no position yet", "Fixed :[position]: no position yet"),
        ("replay:/home/ada/to work.nmea: no position yet", "replay:[path]: no position yet"),
        ("replay:to work.gpx: the recording has a gap here", "replay:[path]: the recording has a gap here"),
        ("REPLAY: drives/ada.gpx: no position yet", "REPLAY:[path]: no position yet"),
        (
            "serial:/dev/serial/by-path/pci-0:1.0,9600: Input/output error",
            "serial:[path]: Input/output error",
        ),
        (
            "replay:a.gpx: cannot read the recorded drive /home/ada/a.gpx: gone",
            "replay:[path]: cannot read the recorded drive [path]: gone",
        ),
        ("the disk with /home/Ada is here/my unit is full", "the disk with [path] is full"),
        ("to remove the pause file /home/ada/unit (copy)/pause", "to remove the pause file [path]"),
        ("~/unit/model.json cannot be written (No space)", "[path] cannot be written (No space)"),
        (
            "the trainer cannot use ../ada/x.onnx: Permission denied",
            "the trainer cannot use [path]: Permission denied",
        ),
        (r"failed: OSError('C', '/home/ada\'s/w.pt')", "failed: OSError('C', '[path]')"),
        ("failed: FileNotFoundError('ada/weights.pt')", "failed: FileNotFoundError('[path]')"),
        ("cannot open file:///home/ada/x.db", "cannot open [path]"),
    ],
)
def test_paths_and_coordinates_go_and_the_cause_stays(text, redacted):
    assert redact(text) == redact(redacted) == redacted


@pytest.mark.parametrize(
    "text",
    [
        "a remedy: the broker at mqtts://127.0.0.1:8883 refuses this identity (revoked)",
        "a remedy: gpsd://127.0.0.1:2947: Connection refused",
        "a disk that can be written: disk I/O error",
        "the speed must be from 0 to 500 m/s",
        "replay: no position yet",
        "the car's load, 3 / 4, and the EPC's",
        "vehicle-agent 0.1.0",
    ],
)
def test_other_texts_stay(text):
    assert redact(text) == text


def test_reasons_that_become_alike_are_added_up():
    missed = {"the disk with /a is full": ["a"], "the disk with /b is full": ["b"]}
    assert redact_all({"missed": missed}) == {"missed": {"the disk with [path] is full": ["a", "b"]}}
