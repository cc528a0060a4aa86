"""What a running EPC adds to its log, so that the dashboard and the report need nothing else."""

import asyncio
import math
from collections import Counter, defaultdict
from collections.abc import Callable
from importlib.metadata import version

from msgspec import to_builtins

from epc_server.core.epc import Epc
from epc_server.core.roster import LATELY_S
from fleetlink.io.event_log import EventLog
from fleetlink.protocol.effects import Log
from fleetlink.protocol.messages import LINKS, Report
from fleetlink.protocol.turns import Turn, is_invited
from fleetlink.wire import Stored, stored_under, unpack

LOOK_EVERY_S = 1.0
HEARD_EVERY_S = 10.0  # for a car whose role stays the same
DESCRIBE_EVERY_S = 3600.0  # the log's cap may take the earlier descriptions


def why_missed(report: Report | None, refusal: str, base: int, silent_s: float, round_s: float) -> str:
    """Why a car has no update in the round that built on version `base`, by its latest report."""
    if report is None:
        return "never heard from"
    if silent_s >= LATELY_S:
        return "out of touch: switched off, or without a link"
    if refusal:
        return f"refused: {refusal}"
    if not report.learning and report.waiting_for:
        return f"waiting for {report.waiting_for[0]}"
    if not report.spent and (not report.updates_trained or report.scored_round < report.round):
        return "still training when last heard" if silent_s > round_s else "still training"
    if report.round < base:
        return "not heard during the round" if silent_s > round_s else "had not received the version"
    if report.spent and report.head:
        return "its update was still with its head"
    return "trained, but its update had not arrived"


class Attendance:
    def __init__(self, log: EventLog, store: Stored) -> None:
        self._log = log
        self._store = store
        self._description: object = None
        self._turn: Turn | None = None
        """Of the version that the open round builds on."""
        self._counted: set[str] = set()
        self._refused: dict[str, str] = {}
        self._reports = {name: unpack(report, Report) for name, report in stored_under(store, "report/")}
        self._looked_at: dict[str, tuple[int, int]] = {}
        self._logged: dict[str, tuple[float, object]] = {}
        self._bytes: Counter[str] = Counter()

    def before(self, effect: Log, epc: Epc, now_s: float) -> None:
        """Called with each of the core's events, before it is written."""
        if effect.event in ("started", "policy", "reissued"):
            self._describe(epc)
            self._turn = epc.replica.version.turn
        elif effect.event == "update_counted":
            self._counted.add(effect.fields["vehicle"])
        elif effect.event == "contribution_refused":
            self._refused[effect.fields["sender"]] = effect.fields["reason"]
        elif effect.event == "round":
            self._take_attendance(epc, effect.fields["round"], effect.fields["seconds"], now_s)
            self._turn = epc.replica.version.turn

    def look(self, epc: Epc, now_s: float) -> None:
        """Notes what cars have reported. It stands in for a car's own record, if that is never collected."""
        for name, seen in epc.roster.present.items():
            if self._looked_at.get(name) == (seen.session, seen.count):
                continue
            before, report = self._reports.get(name), self._stored_report(name)
            if report is None:
                continue
            self._looked_at[name], self._reports[name] = (report.session, report.count), report
            earlier = before.link_bytes if before and before.session == report.session else {}
            for link in LINKS:
                self._bytes[link] += max(0, report.link_bytes.get(link, 0) - earlier.get(link, 0))
            logged_at_s, logged = self._logged.get(name, (-math.inf, None))
            standing = report.boot, report.role, report.head
            if standing != logged or now_s - logged_at_s >= HEARD_EVERY_S:
                self._logged[name] = now_s, standing
                self._log.write(
                    "heard",
                    vehicle=name,
                    boot=report.boot,
                    role=report.role,
                    head=report.head,
                    bytes={link: report.link_bytes.get(link, 0) for link in LINKS},
                    position=report.position,
                )

    async def keep_looking(self, core: Callable[[], Epc]) -> None:
        clock = asyncio.get_running_loop().time
        described_at_s = clock()
        while True:
            await asyncio.sleep(LOOK_EVERY_S)
            self.look(core(), clock())
            if clock() - described_at_s >= DESCRIBE_EVERY_S:
                described_at_s, self._description = clock(), None
                self._describe(core())

    def _describe(self, epc: Epc) -> None:
        replica = epc.replica
        description = {
            "software": f"vehicle-agent {version('vehicle-agent')}",
            "trial": replica.version.trial,
            "model": replica.policy.model.name,
            "seed": replica.policy.model.seed,
            "paused": replica.policy.paused,
            "settings": to_builtins(replica.policy.settings),
        }
        if description != self._description:
            self._description = description
            self._log.write("run", **description)

    def _take_attendance(self, epc: Epc, number: int, round_s: float, now_s: float) -> None:
        self.look(epc, now_s)
        missed: defaultdict[str, list[str]] = defaultdict(list)
        for name in sorted(epc.roster.enrolled - self._counted - set(epc.replica.policy.revoked)):
            seen, refusal = epc.roster.present.get(name), self._refused.get(name, "")
            silent_s = now_s - seen.heard_at_s if seen else math.inf
            why = why_missed(self._reports.get(name), refusal, number - 1, silent_s, round_s)
            rested = silent_s < LATELY_S and not is_invited(name, self._turn)
            missed["not its turn (rounds.max_vehicles)" if rested else why].append(name)
        sent = {link: self._bytes[link] for link in LINKS}
        self._log.write("attendance", round=number, counted=sorted(self._counted), missed=missed, bytes=sent)
        self._counted, self._refused, self._bytes = set(), {}, Counter()

    def _stored_report(self, name: str) -> Report | None:
        stored = self._store.get(f"report/{name}")
        return None if stored is None else unpack(stored, Report)
