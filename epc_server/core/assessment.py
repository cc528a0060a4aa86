"""What the EPC makes of the cars' scores: their means, what it vouches for, and whom it trusts."""

from msgspec import to_builtins
from msgspec.structs import replace

from epc_server.core.plateau import MOST_ROUNDS, Plateau
from epc_server.core.reliability import Reliability
from epc_server.core.roster import sound_scores
from epc_server.core.scores import SCORES, stored_scores
from epc_server.core.vouching import Vouching
from fleetlink.protocol.effects import Effects
from fleetlink.protocol.messages import Report, Version
from fleetlink.protocol.replica import Replica
from fleetlink.wire import Stored, content_id, pack, stored_under, unpack


class Assessment:
    def __init__(self, stored: Stored, replica: Replica, out: Effects) -> None:
        self._replica = replica
        self._out = out
        self._book, self._unsaved = stored_scores(stored), SCORES not in stored
        self.plateau = Plateau(stored, out)
        self.reliability = Reliability(stored, out)
        self.vouching = Vouching(stored, replica, out)
        reports = ((name, unpack(packed, Report)) for name, packed in stored_under(stored, "report/"))
        self._scored_rounds = {name: report.scored_round for name, report in reports if report.scores}
        self._served_digests: dict[str, bytes] = {}

    def on_report(self, report: Report) -> None:
        version = self._replica.version
        oldest = max(self._scored_rounds.get(report.vehicle, -1) + 1, version.lineage)
        if oldest <= report.scored_round <= version.number and (report.scores or report.label_checks):
            self._on_scores(report)
        self._log_what_is_served(report)

    def on_round(self, scored: int) -> None:
        """`scored` is the version that the round built on."""
        lineage = self._replica.version.lineage
        self._book.keep(2 * MOST_ROUNDS, since=lineage)
        self.plateau.judge((self._book.curve(task) for task in self._replica.policy.model.tasks), scored)

    def save_scores(self) -> None:
        """With the reports that they came in, so that after a restart none counts twice."""
        if self._unsaved:
            self._out.store(SCORES, pack(self._book))
            self._unsaved = False

    def written_into(self, version: Version) -> Version:
        """For a version that is about to be signed."""
        if version.rollback == version.number:
            self.vouching.on_rollback(version)
        else:
            self.vouching.count()
        doubts = self.reliability.doubts() if version.evidence_caps else {}
        doubts = {name: doubt for name, doubt in doubts.items() if name not in self._replica.policy.revoked}
        return replace(version, vouched=self.vouching.vouched, doubts=doubts)

    def _on_scores(self, report: Report) -> None:
        name, model = report.vehicle, self._replica.policy.model
        self._scored_rounds[name] = report.scored_round
        self.reliability.on_scores(report, model)
        if self.reliability.trusts_labels(name):
            self.vouching.on_scores(name, report.scored_round, report.served)
        else:
            self.vouching.dismiss(name)
        scores = {task: score for task, score in sound_scores(report).items() if task in model.tasks}
        for task, score in scores.items():
            self._book.add(task, report.scored_round, score)
            self._unsaved = True
        self._out.log("scores", vehicle=name, round=report.scored_round, tasks=to_builtins(scores))

    def _log_what_is_served(self, report: Report) -> None:
        served = {
            task: {"round": each.round, "why": each.why}
            for task, each in report.served.items()
            if task in self._replica.policy.model.tasks
        }
        if served and (digest := content_id(pack(served))) != self._served_digests.get(report.vehicle):
            self._served_digests[report.vehicle] = digest
            self._out.log("served", vehicle=report.vehicle, tasks=served)
