"""Finds, for each task, the newest version that most of the cars which can judge it have passed."""

from collections.abc import Mapping

from fleetlink.protocol.effects import Effects
from fleetlink.protocol.messages import Version
from fleetlink.protocol.replica import Replica
from fleetlink.protocol.serving import Pick, Served, Vouched
from fleetlink.wire import Message, Stored, pack, unpack

KEY = "vouching"
JUDGES_GONE_ROUNDS = 240  # an hour at the default pace. Then cars serve the newest again


class Judgement(Message, frozen=True):
    pick: Pick | None
    judged_round: int
    """The latest on which some car voted."""


def stored_judgements(stored: Stored) -> dict[str, Judgement]:
    return unpack(stored[KEY], dict[str, Judgement]) if KEY in stored else {}


class Vouching:
    def __init__(self, stored: Stored, replica: Replica, out: Effects) -> None:
        self._replica = replica
        self._out = out
        self._judgements = stored_judgements(stored)
        self._votes: dict[str, dict[int, dict[str, bool]]] = {}
        """By task, round and car."""

    @property
    def vouched(self) -> Vouched:
        return {task: judgement.pick for task, judgement in self._judgements.items()}

    def on_scores(self, vehicle: str, round: int, served: Mapping[str, Served]) -> None:
        for task, each in served.items():
            if each.approves is not None and task in self._replica.policy.model.tasks:
                self._votes.setdefault(task, {}).setdefault(round, {})[vehicle] = each.approves

    def dismiss(self, vehicle: str) -> None:
        """Or it would stay a judge, and the vote that it may not cast would count against the newest."""
        for rounds in self._votes.values():
            for votes in rounds.values():
                votes.pop(vehicle, None)

    def count(self) -> bool:
        """Whether the fleet now vouches for something else."""
        replica, before = self._replica, self.vouched
        recent = {version.number: version for version, _ in replica.recent}
        judgements = {
            task: judgement
            for task, judgement in self._judgements.items()
            if task in replica.policy.model.tasks
            and replica.version.number - judgement.judged_round <= JUDGES_GONE_ROUNDS
        }
        for task in sorted(self._votes.keys() & replica.policy.model.tasks.keys()):
            votes = {
                number: each
                for number, each in self._votes.pop(task).items()
                if number in recent and number >= replica.version.lineage
            }
            if votes:
                self._votes[task] = votes
                passed = [recent[number].pick for number in votes if self._has_passed(number, votes)]
                picks = filter(None, [before.get(task), *passed])
                judgements[task] = Judgement(
                    max(picks, key=lambda pick: pick.round, default=None), max(votes)
                )
        self._keep(judgements)
        return self.vouched != before

    def on_rollback(self, version: Version) -> None:
        self._keep({task: Judgement(version.pick, version.number) for task in self._judgements})

    def _has_passed(self, number: int, votes: dict[int, dict[str, bool]]) -> bool:
        """Votes on the newest are still coming in, so a judge that has not voted yet counts against it."""
        judges = set().union(*votes.values()) if number == self._replica.version.number else votes[number]
        return 2 * sum(votes[number].values()) > len(judges)

    def _keep(self, judgements: dict[str, Judgement]) -> None:
        if judgements != self._judgements:
            self._judgements = judgements
            self._out.store(KEY, pack(judgements))
