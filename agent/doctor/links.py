"""Checks of the unit's identity, and of whom it can reach."""

import asyncio
import time

import psutil
from cryptography import x509
from cryptography.exceptions import InvalidSignature
from cryptography.x509.oid import NameOID

from agent.doctor.finding import Examination, Finding, failed, ok, skipped, warning
from agent.runtime.status import unit_status
from fleetlink.config.address import BrokerAddress
from fleetlink.errors import UserError
from fleetlink.io.mqtt import MqttLink
from fleetlink.io.tls import CA_FILE, CERTIFICATE_FILE, tls_context

ANSWER_WITHIN_S = 10.0
_ENROL_AGAIN = "Copy keys/ from the folder that `epc-server enroll` made, or enrol the unit under a new name."
_NOT_RUNNING = "only a running agent can tell"


def certificate(exam: Examination) -> Finding:
    keys = exam.unit.keys
    try:
        name = exam.unit.identity().name
        tls_context(keys)
        own, authority = (
            x509.load_pem_x509_certificate((keys / file).read_bytes()) for file in (CERTIFICATE_FILE, CA_FILE)
        )
        own.verify_directly_issued_by(authority)
    except (UserError, FileNotFoundError) as error:
        return failed(str(error), _ENROL_AGAIN)
    except (ValueError, InvalidSignature):
        return failed(f"{CERTIFICATE_FILE} and {CA_FILE} in {keys} are of different fleets", _ENROL_AGAIN)
    if [each.value for each in own.subject.get_attributes_for_oid(NameOID.COMMON_NAME)] != [name]:
        return failed(f"the certificate is for {own.subject.rfc4514_string()}, not for {name}", _ENROL_AGAIN)
    if keys.stat().st_mode & 0o077:
        return warning(f"other users can look into {keys}", f"Run: chmod -R go= {keys}")
    return ok(f"{name}, of {authority.subject.rfc4514_string().removeprefix('CN=')}")


def broker(exam: Examination) -> Finding:
    uplink = exam.settings.uplink
    if not uplink.enabled and exam.settings.v2v.kind != "mqtt":
        return skipped("this car has no modem")
    if exam.status and exam.status["online"]:
        return ok("the agent is connected")  # a second connection in its name would cut it off
    if exam.status and (exam.status["cellular_today"] or {}).get("spent"):
        return warning("today's cellular budget is spent", "Wait for tomorrow, or raise uplink.daily_mb.")
    if certificate(exam).result == "failed":
        return skipped("it needs a good certificate")
    address = BrokerAddress.parse(uplink.broker)
    link = MqttLink(address, exam.unit.identity().name, tls_context(exam.unit.keys), lambda _event: None)
    if asyncio.run(_connects(link)):
        return ok(f"{address} accepts this unit")
    return failed(
        link.problem or f"the broker at {address} does not answer",
        "Check the modem, uplink.broker, and that the server runs with that port open. "
        "`epc-server status` shows whether this car is revoked.",
    )


async def _connects(link: MqttLink) -> bool:
    running, deadline_s = asyncio.create_task(link.run()), time.monotonic() + ANSWER_WITHIN_S
    while not (link.connected or link.problem) and time.monotonic() < deadline_s:
        await asyncio.sleep(0.05)
    running.cancel()
    return link.connected


def epc(exam: Examination) -> Finding:
    status = exam.status
    if status is None:
        return skipped(_NOT_RUNNING)
    if not status["online"]:
        return skipped("it needs a connection to the broker")
    deadline_s = time.monotonic() + ANSWER_WITHIN_S
    while status["epc_answered_s_ago"] is None and status["online"] and time.monotonic() < deadline_s:
        time.sleep(0.25)
        status = unit_status(exam.unit)
    if status["epc_answered_s_ago"] is None or "an answer from the EPC" in status["waiting_for"]:
        return failed(
            "the broker is there, but the EPC does not answer",
            "Check that `epc-server start` runs, and that `epc-server status` lists this car.",
        )
    return ok(f"it answered {status['epc_answered_s_ago']:.0f} s ago; this car holds round {status['round']}")


def radio(exam: Examination) -> Finding:
    v2v = exam.settings.v2v
    if v2v.udp is None:
        return skipped(f"v2v.link is {v2v.kind}")
    interface, port = v2v.udp
    interfaces = psutil.net_if_stats()
    if interface not in interfaces:
        return failed(
            f"there is no interface {interface}",
            f"Plug the radio in, or name another in v2v.link. There are: {', '.join(sorted(interfaces))}.",
        )
    if not interfaces[interface].isup:
        return failed(
            f"{interface} is down, or has joined no network",
            f"Set it up with radio.sh, or see: systemctl status vehicle-radio@{interface}",
        )
    return ok(f"{interface} is up; V2V uses port {port}")


def neighbours(exam: Examination) -> Finding:
    if exam.status and exam.status["neighbours"]:
        return ok(", ".join(exam.status["neighbours"]))
    v2v = exam.settings.v2v
    if v2v.kind == "off":
        return skipped("v2v.link is off")
    if exam.status is None:
        return skipped(_NOT_RUNNING)
    report = warning if exam.settings.uplink.enabled else failed  # without a modem it needs one to take part
    return report(
        "no other car is heard",
        f"Both cars need a fix, the same v2v.link port and radio channel, and at most {v2v.range_m:g} m "
        "between them. A firewall must let that port in.",
    )
