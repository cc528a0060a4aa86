"""The EPC's log, whose older half is compressed."""

from epc_server.report.events import read_events
from epc_server.runtime.erasure import LogLines
from fleetlink.io.event_log import EventLog, log_files
from fleetlink.io.log_archives import archives

MOST_BYTES = 100_000


def filled(folder, lines):
    log = EventLog(folder, "epc", MOST_BYTES / 1e6, with_archives=True)
    with log.gathering():
        for number in range(lines):
            log.write("update_counted", vehicle=f"car{number % 10}", number=number)
    return log


def entries(folder):
    return [entry for path in archives(folder) + log_files(folder) for entry in read_events(path)]


def test_it_keeps_to_its_size_and_holds_several_times_that_without_a_gap(tmp_path):
    filled(tmp_path, 20_000).close()
    numbers = [entry["number"] for entry in entries(tmp_path)]
    assert 0.9 * MOST_BYTES < sum(file.stat().st_size for file in tmp_path.iterdir()) <= MOST_BYTES
    assert numbers == list(range(numbers[0], 20_000)) and numbers[0] > 0
    assert 90 * len(numbers) > 4 * MOST_BYTES


def test_a_car_is_erased_from_the_archives_while_files_go_on_joining_them(tmp_path):
    log = filled(tmp_path, 1000)
    for _ in log.rewrite(LogLines("car3")):
        for _ in range(25):
            log.write("update_counted", vehicle="new", number=-1)
    log.close()
    assert [entry["number"] for entry in entries(tmp_path) if entry["number"] >= 0] == [
        number for number in range(1000) if number % 10 != 3
    ]


def test_a_damaged_archive_is_counted_as_unreadable_and_hides_no_car(tmp_path):
    log = filled(tmp_path, 1000)
    oldest = archives(tmp_path)[0]
    oldest.write_bytes(oldest.read_bytes()[:-40])
    assert [entry["event"] for entry in read_events(oldest)][-1] == "unreadable"
    list(log.rewrite(LogLines("car3")))
    log.close()
    assert {entry["vehicle"] for entry in entries(tmp_path)} == {f"car{n}" for n in range(10) if n != 3}
