import json

import click

from agent.home import home_option
from fleetlink.io.cli import json_option
from fleetlink.io.unit_folder import UnitFolder

_ROLES = {"IN": "starting", "SE": "in no cluster", "CH": "head of {members}", "CM": "member of {head}"}


@click.command()
@home_option
@json_option
def command(unit: UnitFolder, as_json: bool) -> None:
    """Show the car's role and round, and what it is waiting for."""
    from agent.runtime.status import unit_status
    from agent.samples.overview import overview, overview_rows
    from fleetlink.protocol.served_status import served_text

    status = unit_status(unit)
    status["samples"] = overview(unit)
    if as_json:
        click.echo(json.dumps(status))
        return
    role = _ROLES[status["role"]].format(
        head=status["head"], members=", ".join(status["members"]) or "nobody yet"
    )
    rows = [
        (status["name"], f"{role} ({status['role']})" if status["running"] else "not running"),
        ("round", f"{status['round']}, encoder {status['encoder_sha256'][:12]}"),
        ("record", status.get("record") or "none yet"),
        ("fleet key", status.get("fleet_key", "unknown until the agent restarts")),
        (
            "updates",
            f"{status['updates_trained']} trained" + (", training now" if status["training"] else ""),
        ),
    ]
    if status["rounds_cut_off"]:
        rows.append(
            ("no coverage", f"{status['rounds_cut_off']} rounds learnt without the EPC, not sent yet")
        )
    if masking := status.get("masking"):
        group = f"in groups of at least {masking['least_group']} cars"
        rows.append(("masks", f"{group}, with the keyholder {masking['keyholder']}"))
    if privacy := status["privacy"]:
        budget = f" of {privacy['budget']:g}" if privacy["budget"] else ""
        spent = (
            f"ε {privacy['epsilon']:.2f}{budget} spent in {privacy['rounds']} rounds, δ {privacy['delta']:g}"
        )
        rows.append(("privacy", spent))
        if local := privacy.get("local_tasks"):
            rows.append(
                ("", f"these tasks cannot be trained privately, and send nothing: {', '.join(local)}")
            )
        if privacy["unprotected_rounds"]:
            rows.append(
                ("", f"it does not cover {privacy['unprotected_rounds']} rounds trained without privacy")
            )
    if position := status["position"]:
        rows.append(("position", f"{position['lat']:.5f}, {position['lon']:.5f}"))
    if nearby := status["neighbours"]:
        rows.append(
            ("neighbours", ", ".join(f"{name} ({each['distance_m']} m)" for name, each in nearby.items()))
        )
    if status["bytes"]:
        rows.append(("kB", ", ".join(f"{link} {size / 1e3:.0f}" for link, size in status["bytes"].items())))
    if today := status["cellular_today"]:
        rows.append(
            ("cellular", f"{today['used_bytes'] / 1e6:.2f} of {today['budget_bytes'] / 1e6:g} MB today")
        )
    if recorder := status.get("recorder"):
        rows += [
            (name, f"{each['state']}, {each['read']:,} read") for name, each in recorder["sensors"].items()
        ]
        rows += [("recorded", f"{count:,} frames for {task}") for task, count in recorder["kept"].items()]
        rows += [("signals", f"{task}: {', '.join(names)}") for task, names in recorder["signals"].items()]
        rows += [("unreadable", f"{count:,} {what}") for what, count in recorder["unreadable"].items()]
    rows += overview_rows(status["samples"])
    if teacher := status.get("teacher"):
        doing = f"runs for {teacher['labelling']}" if teacher["labelling"] else "is idle"
        waits = "; ".join(teacher["waiting_for"])
        rows.append(("teacher", f"waits for {waits}" if waits else doing))
    rows += [("serves", f"{task} {served_text(each)}") for task, each in status["served"].items()]
    rows += [("problem", problem) for problem in status["problems"]]
    rows += [("waiting for", reason) for reason in status["waiting_for"]]
    for label, text in rows:
        click.echo(f"{label:<12} {text}")
