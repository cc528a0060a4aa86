"""What a running EPC adds to its log, so that the dashboard and the report need nothing else."""

import asyncio
import math
from collections import defaultdict
from collections.abc import Callable
from importlib.metadata import version

from msgspec import to_builtins

from epc_server.core.absence import why_missed
from epc_server.core.epc import Epc
from epc_server.core.roster import LATELY_S, Heard
from fleetlink.io.event_log import EventLog
from fleetlink.protocol.effects import Log
from fleetlink.protocol.messages import LINKS, Report
from fleetlink.protocol.turns import Turn, is_invited
from fleetlink.wire import Stored, unpack

LOOK_EVERY_S = 1.0
EVERY_REPORT_UP_TO = 100  # cars; a trial's report then has each car's bytes to the last
NOTE_AGAIN_S = 40.0  # with a heartbeat on top it stays below LATELY_S, so no car seems to have gone silent


class Attendance:
    def __init__(self, log: EventLog, store: Stored) -> None:
        self._log = log
        self._store = store
        self._description: object = None
        self._turn: Turn | None = None
        """Of the version that the open round builds on."""
        self._counted: set[str] = set()
        self._refused: dict[str, str] = {}
        self._noted: dict[str, tuple[int, float]] = {}

    def before(self, effect: Log, epc: Epc, now_s: float) -> None:
        """Called with each of the core's events, before it is written."""
        if effect.event in ("started", "policy", "reissued"):
            self.look(epc)  # what was reported until now belongs to the trial before
            self._describe(epc)
            self._noted = {}
            self._turn = epc.replica.version.turn
            self._refused = {} if effect.event == "reissued" else self._refused
        elif effect.event == "update_counted":
            self._counted.add(effect.fields["vehicle"])
        elif effect.event == "contribution_refused":
            self._refused[effect.fields["sender"]] = effect.fields["reason"]
        elif effect.event == "round":
            self._take_attendance(epc, effect.fields["round"], effect.fields["seconds"], now_s)
            self._turn = epc.replica.version.turn

    def look(self, epc: Epc) -> None:
        """Notes what cars have reported. It stands in for a car's own record, if that is never collected."""
        for name, heard in epc.roster.take_heard().items():
            if len(epc.roster.enrolled) > EVERY_REPORT_UP_TO and self._is_no_news(name, heard):
                continue
            link_bytes = heard.link_bytes
            self._log.write(
                "heard",
                vehicle=name,
                boot=heard.boot,
                role=heard.role,
                head=heard.head,
                bytes={link: link_bytes.get(link, 0) for link in LINKS} if link_bytes else None,
                trained=heard.trained,
                position=heard.position,
            )

    def _is_no_news(self, name: str, heard: Heard) -> bool:
        """Only its totals have grown since a recent line, and a later line will have them."""
        standing, now_s = (heard.boot, heard.role, heard.head, heard.position), self._log.now_s()
        noted, at_s = self._noted.get(name, (None, 0.0))
        if noted == hash(standing) and 0 <= now_s - at_s < NOTE_AGAIN_S:
            return True
        self._noted[name] = hash(standing), now_s
        return False

    async def keep_looking(self, core: Callable[[], Epc]) -> None:
        """Each of the log's files gets a description, since the cap takes the earlier ones."""
        rotations = 0
        while True:
            await asyncio.sleep(LOOK_EVERY_S)
            with self._log.gathering():
                self.look(core())
            if rotations != self._log.rotations:
                self._description = None
                self._describe(core())
                rotations = self._log.rotations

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
        self.look(epc)
        missed: defaultdict[str, list[str]] = defaultdict(list)
        for name in sorted(epc.roster.enrolled - self._counted - set(epc.replica.policy.revoked)):
            seen, refusal = epc.roster.present.get(name), self._refused.get(name, "")
            silent_s = now_s - seen.heard_at_s if seen else math.inf
            why = why_missed(self._stored_report(name), refusal, number - 1, silent_s, round_s)
            rested = silent_s < LATELY_S and not is_invited(name, self._turn)
            missed["not its turn (rounds.max_vehicles)" if rested else why].append(name)
        self._log.write("attendance", round=number, counted=sorted(self._counted), missed=missed)
        self._counted, self._refused = set(), {}

    def _stored_report(self, name: str) -> Report | None:
        stored = self._store.get(f"report/{name}")
        return None if stored is None else unpack(stored, Report)
