"""Every enrolled car as the database has it: a little of each, and all of one when it is asked for."""

import math
import time
from collections import Counter
from collections.abc import Iterable
from typing import Any

from epc_server.core import reliability, tally
from epc_server.core.absence import why_missed
from epc_server.core.masked.unmasking import why_left_out
from epc_server.core.reliability import Strikes
from epc_server.core.roster import LATELY_S, Account
from epc_server.core.tally import Tally
from epc_server.folder.orders import revoked
from fleetlink.io.store import StateStore
from fleetlink.protocol.messages import LINKS, Report
from fleetlink.protocol.replica import Replica
from fleetlink.protocol.served_status import DOUBTS, describe_scores, describe_served, doubt_text
from fleetlink.protocol.weighing import trust
from fleetlink.wire import WIRE_FORMAT, stored_under, unpack

_UNHEARD_SINCE_UPGRADE = "it ran an earlier release when it was last heard, so it needs an upgrade"
_POSITION = ("lat", "lon", "speed_mps", "heading_deg")


def age_s(written_at_s: float) -> float:
    return round(max(0.0, time.time() - written_at_s), 1)


class Cars:
    def __init__(self, store: StateStore, replica: Replica) -> None:
        self._replica = replica
        self._reports = store.rows_under("report/")
        """They stay packed, since a large fleet's page shows few of them."""
        accounts, tallies = store.rows_under("account/"), store.rows_under(tally.KEY)
        barred = set(revoked(store))
        strikes = {name: unpack(each, Strikes) for name, each in stored_under(store, reliability.KEY)}
        self.brief: dict[str, dict[str, Any]] = {}
        """By name, what it takes to count, rank and find a car."""
        self.idle: set[str] = set()
        """The cars that do not learn, and say why."""
        self.totals: Counter[str] = Counter()
        """Of this trial: updates, and each link's bytes."""
        self._packed = {name: (accounts.get(name), tallies.get(name)) for name in _names(store)}
        for name in self._packed:
            doubt = strikes[name].doubt.reason if name in strikes and name not in barred else ""
            self._take(name, name in barred, doubt)

    def say_why_missing(self, delivered: Iterable[str], last_round_s_ago: float | None) -> None:
        """Of each car that a round is waiting for in vain."""
        round_s = math.inf if last_round_s_ago is None else last_round_s_ago
        for name in self.brief.keys() - set(delivered):
            if not (car := self.brief[name])["revoked"]:
                silent_s, base = car["heard_s_ago"] or 0, self._replica.version.number
                report, account, _ = self._unpacked(name)
                car["missing"] = why_missed(report, why_left_out(account.refusal), base, silent_s, round_s)

    def described(self, names: Iterable[str]) -> dict[str, dict[str, Any]]:
        return {name: self.brief[name] | self._details(name) for name in names}

    def _take(self, name: str, is_revoked: bool, doubt: str) -> None:
        report, account, counts = self._unpacked(name)
        heard_s_ago = age_s(self._reports[name][0]) if report else None
        outdated = report and report.wire_format < WIRE_FORMAT[0] and not (account.problem or is_revoked)
        problems = {
            "revoked": is_revoked,
            account.problem: account.problem,
            _UNHEARD_SINCE_UPGRADE: outdated,
            f"its last contribution was refused: {account.refusal}": account.refusal,
        }
        if doubt in DOUBTS:
            problems[doubt_text(doubt, trust(name, self._replica.version) < 1)] = True
        self.brief[name] = {
            "role": report.role if report else "IN",
            "head": report and report.head,
            "heard_s_ago": heard_s_ago,
            "present": heard_s_ago is not None and heard_s_ago < LATELY_S,
            "revoked": is_revoked,
            "problems": [problem for problem, holds in problems.items() if holds],
            "missing": None,
            "waiting_for": list(report.waiting_for) if report else [],
        }
        if report and report.waiting_for and not report.learning:
            self.idle.add(name)
        self.totals["updates_counted"] += account.updates_counted
        self.totals["updates_trained"] += max(counts.trained, account.updates_counted)
        for link in LINKS:
            self.totals[link] += counts.bytes.get(link, 0)

    def _details(self, name: str) -> dict[str, Any]:
        report, account, counts = self._unpacked(name)
        # A score from before a rollback or a new trial is of an encoder that the fleet has left.
        scores = report.scores if report and report.scored_round >= self._replica.version.lineage else {}
        position = report.position if report and self._replica.policy.settings.share_positions else None
        return {
            "round": report and report.round,
            "encoder_sha256": report and report.sha256.hex(),
            "updates_counted": account.updates_counted,
            "updates_trained": max(counts.trained, account.updates_counted),
            "last_counted_round": account.last_counted_round,
            "served": describe_served(report.served, scores, report.scored_round) if report else {},
            "scores": describe_scores(scores),
            "scored_round": report.scored_round if report and scores else None,
            "bytes": counts.bytes,
            "position": dict(zip(_POSITION, position, strict=True)) if position else None,
        }

    def _report(self, name: str) -> Report | None:
        return unpack(self._reports[name][1], Report) if name in self._reports else None

    def _unpacked(self, name: str) -> tuple[Report | None, Account, Tally]:
        report, (account, counts) = self._report(name), self._packed[name]
        return (
            report,
            unpack(account[1], Account) if account else Account(),
            tally.tally_of(counts[1] if counts else None, report),
        )


def _names(store: StateStore) -> list[str]:
    return [key.removeprefix("card/") for key in store.keys_under("card/")]
