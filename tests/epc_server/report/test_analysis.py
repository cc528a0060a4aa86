"""Short logs whose figures can be worked out by hand."""

import csv
import json

import pytest

from epc_server.report import analyse, drive, read_events, stories, write_report
from epc_server.report.tables import round_rows
from fleetlink.protocol.messages import LINEAGE_ENDED


def at(t, node, event, **fields):
    return {"t": t, "node": node, "event": event, **fields}


def role(t, node, role, head=None):
    return at(t, node, "role", role=role, head=head, reason="some_reason")


def closed(t, number):
    return at(
        t, "epc", "round", round=number, step=number, seconds=1, vehicles=2, senders=1, quorum=2, sha256=""
    )


def trained(t, node, base):
    return at(t, node, "update_trained", base=base, bytes=100, seconds=1)


def counted(t, node, base, round):
    return at(t, "epc", "update_counted", vehicle=node, base=base, round=round, head=node)


def sent(t, node, up):
    return at(t, node, "bytes", cellular_up=up, cellular_down=2 * up, v2v=0)


CLUSTER = [
    *(at(0, name, "started") for name in "abc"),
    *(role(1, name, "SE") for name in "abc"),
    role(10, "a", "CH"),
    role(10, "b", "CM", "a"),
    role(20, "c", "CM", "a"),
    at(40, "a", "power", on=False),
    role(41, "b", "SE"),
    role(42, "c", "SE"),
    role(45, "b", "CH"),
    role(45, "c", "CM", "b"),
    at(55, "_bench", "ended"),
]


def test_lifetimes_sizes_and_role_changes():
    figures = analyse(CLUSTER).figures()["clusters"]
    assert figures["head_lifetime_s"] == {"count": 2, "mean": 20, "median": 20, "p95": 29, "max": 30}
    assert figures["mean_size"] == (10 * 2 + 20 * 3 + 10 * 2) / 40
    assert figures["role_changes_per_car_minute"] == 7 / ((40 + 55 + 55) / 60)
    assert figures["clustered_share"] == (30 + 31 + 10 + 22 + 10) / 150
    assert (figures["recovery_s"]["mean"], figures["recovery_s"]["max"]) == (1.5, 2)
    assert (figures["rejoin_s"]["count"], figures["rejoin_s"]["max"]) == (2, 5)


def test_a_member_that_never_notices_is_not_left_out():
    stuck = [entry for entry in CLUSTER if not (entry["node"] == "c" and entry["t"] > 40)]
    assert analyse(stuck).figures()["clusters"]["recovery_s"]["max"] == 15


def test_a_gap_in_a_heads_record_is_not_a_power_cut():
    log = [at(40, "a", "gap", until=55, why="") if entry["event"] == "power" else entry for entry in CLUSTER]
    assert analyse(log).figures()["clusters"]["recovery_s"]["count"] == 0


def test_each_update_has_one_fate():
    log = [
        at(0, "_bench", "run", settings={"epc": {"rounds": {"max_age": 2}}}),
        *(trained(1, name, 0) for name in ("once", "twice", "doubted", "dropped", "silent", "stranded")),
        at(2, "stranded", "update_sent", base=0, head="silent"),
        *(counted(3, name, 0, 1) for name in ("once", "twice", "doubted")),
        counted(4, "twice", 0, 2),
        at(5, "doubted", "update_dropped", vehicle="doubted", base=0, reason="head left before the receipt"),
        at(5, "once", "update_dropped", vehicle="dropped", base=0, reason="too old"),
        trained(6, "once", 1),
        closed(7, 3),
    ]
    assert analyse(log).figures()["updates"] == {
        "trained": 7,
        "counted": 3,
        "counted_twice": 1,
        "lost": 3,
        "under_way": 1,
        "unknown": 0,
        "counted_share": 3 / 7,
        "lost_why": {
            "too old": 1,
            "its car was off or out of touch until too late": 1,
            "its head was off or out of touch until too late": 1,
        },
    }


def test_bytes_add_up_across_a_restart_and_are_shared_out_to_rounds():
    log = [
        at(0, "a", "started"),
        closed(5, 1),
        sent(10, "a", 100),
        sent(10, "epc", 999),
        at(12, "a", "started"),
    ]
    run = analyse([*log, sent(20, "a", 30), closed(20, 2)])
    assert run.figures()["bytes"] == {"cellular_up": 130, "cellular_down": 260, "v2v": 0}
    assert [row["cellular_up_bytes"] for row in round_rows(run)] == [50, 80]


def test_the_rounds_bytes_add_up_to_the_total():
    log = [at(0, "a", "started"), closed(1, 1), closed(2, 2), sent(3, "a", 10), sent(9, "a", 50)]
    run = analyse(log)
    assert [row["cellular_up_bytes"] for row in round_rows(run)] == [3, 47]
    assert run.figures()["bytes_after_last_round"]["cellular_up"] == 43


CUT = at(3, "head", "power", on=False)
UPLOADED = at(2, "head", "contribution_sent", base=0, vehicles=["a"], bytes=9)


@pytest.mark.parametrize(
    ("then", "why_lost"),
    [
        ([CUT, closed(10, 1)], "its head went off with it, and did not come back"),
        ([CUT, at(60, "_bench", "ended")], "its head went off with it, and did not come back"),
        ([CUT, at(4, "_bench", "ended")], None),
        ([CUT, at(9, "head", "started"), closed(10, 1)], None),
        ([UPLOADED, CUT, at(60, "_bench", "ended")], None),  # it waits in the EPC's open round
        ([at(3, "epc", "reissued", round=1, reason="rollback")], LINEAGE_ENDED),
    ],
)
def test_an_update_that_died_with_its_head_is_lost(then, why_lost):
    run = analyse([trained(1, "a", 0), at(2, "a", "update_sent", base=0, head="head"), *then])
    assert (run.updates.all["a", 0].why_lost, run.figures()["updates"]["lost"]) == (why_lost, bool(why_lost))


def test_updates_that_only_a_missing_pack_knows_of_lower_the_share_counted():
    run = analyse([counted(1, "a", 0, 1), at(2, "a", "reported", trained=4, bytes=None)])
    assert run.figures()["updates"].items() >= {"trained": 4, "unknown": 3, "counted_share": 0.25}.items()


def test_a_run_that_failed_says_so_and_shows_its_expectations(tmp_path):
    assert analyse([*CLUSTER, closed(55, 1)]).failures == []
    assert analyse(CLUSTER).failures == ["No round closed."]
    run = analyse([closed(1, 1), at(9, "_bench", "ended", problem="the fleet made no version")])
    run.expectations = [{"expect": "rounds == 5", "value": 1, "met": False}]
    page = write_report(run, tmp_path).read_text()
    assert "The run failed: the fleet made no version." in page and "missed 1 of its 1 expectations" in page
    assert "rounds == 5</td><td>1</td><td>missed" in page


def test_the_final_figure_is_the_whole_test_sets_and_the_curve_keeps_to_its_own():
    def scored(number, value, final=False, event="test"):
        figures = {"own_mix": value, "all_class": value / 2}
        return at(
            number, "_bench", event, round=number, task="t", final=final, cars={"a": figures}, **figures
        )

    curve = [scored(number, value) for number, value in enumerate([0.1, 0.5, 0.501, 0.502, 0.503, 0.504])]
    run = analyse([*curve, scored(5, 0.8, final=True), scored(5, 0.4, final=True, event="test_alone")])
    alone = {"own_mix": 0.4, "all_class": 0.2}
    assert run.figures()["tasks"] == {
        "t": {"own_mix": 0.8, "all_class": 0.4, "converged_round": 4, "alone": alone}
    }
    assert run.scores.series[0].points[5] == (0.504, 1)


def test_each_task_is_shown_in_its_own_metric(tmp_path):
    def tested(task, **figures):
        cars = {"a": figures, "b": figures, "empty": figures}
        more = {"cars_in_mean": 2, "without_data": figures, "by_class": {"x": 0.1}}
        return at(9, "_bench", "test", round=4, task=task, final=True, cars=cars, **figures, **more)

    own = {"samples": 9, "metric": "Top 5", "value": 0.7, "higher_is_better": True}
    steering = {"samples": 9, "metric": "RMSE", "value": 0.09, "error": 0.06}
    log = [
        closed(1, 4),
        at(2, "epc", "scores", vehicle="a", round=4, tasks={"own": own, "steering": steering}),
        tested("road", miou=0.518),
        tested("signs", map50=None),
        tested("steering", rmse=0.086, error=0.05),
        tested("own", own_mix=0.5, top_5=0.75),
    ]
    run = analyse(log)
    page = write_report(run, tmp_path).read_text()
    for name, text in {
        "road, mIoU": "51.8%",
        "signs, mAP50": "not finite",
        "steering, RMSE": "0.086",
        "own, Top 5": "75.0%",
    }.items():
        assert f'{name}</span><b>{text}</b><span class="soft">round 4, 2 cars' in page
    figures = {"rmse": 0.086, "error": 0.05}
    reported = {"reported_rmse": 0.09, "reported_error": 0.06, "without_data": figures}
    assert run.figures()["tasks"]["steering"] == figures | reported | {"converged_round": None}
    assert round_rows(run)[0].items() >= {"road_miou": 0.518, "own_reported_top_5": 0.7}.items()


@pytest.mark.parametrize(
    "damage",
    [b'{"t": 56, "node": "a", "ev', b"\0" * 300, b"\xff\xfe[1]", b'{"t":1,"node":"a","event":"role"}'],
)
def test_a_damaged_line_costs_only_itself_and_is_reported(tmp_path, damage):
    lines = [json.dumps(entry).encode() for entry in CLUSTER]
    (tmp_path / "log").write_bytes(b"\n".join([*lines[:5], damage, *lines[5:], damage]))
    run = analyse(read_events(tmp_path / "log"))
    assert run.figures() == analyse(CLUSTER).figures()
    assert "are left out: 2" in write_report(run, tmp_path).read_text()


def test_a_story_tells_lost_updates_and_missed_rounds_and_shrinks_in_a_large_fleet(monkeypatch):
    log = [at(0, "a", "started"), at(0, "b", "started")]
    for base, reason in enumerate(["no head", "no head", None, "no head", "too old", *[None] * 20]):
        log += [trained(base, "a", base), closed(base + 1, base + 1)]
        log += [at(base + 1, "epc", "attendance", round=base + 1, missed={"asleep": ["b"]})]
        dropped = at(base + 1, "a", "update_dropped", vehicle="a", base=base, reason=reason)
        log += [dropped if reason else counted(base + 1, "a", base, base + 1)]
    told = stories.all_stories(analyse(log))
    assert told["a"]["why_lost"] == [(1, 2, "no head"), (4, 4, "no head"), (5, 5, "too old")]
    assert told["a"]["lost"] == [[0, 1], [1, 2], [3, 3], [4, 4]]
    assert (told["b"]["why_missed"], told["a"]["thinned_to"]) == ([(1, 25, "asleep")], None)
    monkeypatch.setattr(stories, "POINTS_FOR_ALL_CARS", 20)
    short = stories.all_stories(analyse(log))["a"]
    assert (short["thinned_to"], len(short["counted"]), short["counted"][-1]) == (10, 10, [25, 21])


def test_an_empty_log_gives_an_empty_report(tmp_path):
    write_report(analyse([]), tmp_path)
    assert (tmp_path / "rounds.csv").read_text() == "round\n"


def test_a_reason_stays_text_in_a_spreadsheet(tmp_path):
    reason = '=1+1,"x"\nnext'
    write_report(analyse([at(0, "a", "update_dropped", vehicle="a", base=0, reason=reason)]), tmp_path)
    with (tmp_path / "updates.csv").open(newline="") as file:
        assert [row["why_lost"] for row in csv.DictReader(file)] == ["'" + reason]


def test_a_long_drive_is_thinned_evenly(monkeypatch):
    monkeypatch.setattr(drive, "MAX_POINTS", 100)
    run = analyse(at(t, name, "position", lat=45, lon=t / 1e4) for t in range(1000) for name in "ab")
    assert [t for t, _, _ in run.drive.tracks["a"]] == list(range(0, 1000, 32))


def test_the_map_crosses_the_180th_meridian():
    run = analyse([at(0, "a", "position", lat=0, lon=179.9995), at(5, "a", "position", lat=0, lon=-179.9995)])
    assert run.drive.for_map({}, 0)["cars"][0]["track"] == [0, -56, 0, 50, 112, 0]
