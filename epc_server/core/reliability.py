"""How far the EPC trusts each car, by the length and direction of its updates and by its labels.

A fault earns a strike in each round that shows it, and a round without it takes one away.
"""

import statistics
from collections.abc import Mapping

import msgspec

from epc_server.core.rounds import Round, median_norm
from fleetlearn.tasks import installed_kind
from fleetlink.config.model_spec import ModelSpec, TaskSpec
from fleetlink.protocol.effects import Effects
from fleetlink.protocol.messages import MAX_DOUBTS, Doubt, LabelCheck, Report
from fleetlink.protocol.serving import Score
from fleetlink.protocol.weighing import OPPOSED, agreements, stands_out
from fleetlink.weights.codec import decode_parts
from fleetlink.wire import Stored, pack, stored_under, unpack

KEY = "strikes/"
# From the first strike, since a mistake costs an honest car only one update. Not 0, so that a car can still
# teach what contradicts nobody.
LOW_TRUST = 0.02
NAMED_AT = 3  # strikes; one odd round can be new data
MAX_STRIKES = 6
LONG = 3.0  # times the median norm; a car with two tasks reaches about 1.5
MUCH_MORE_EVIDENCE = (
    4  # such a car still has much to teach when the others have none, so its updates are long
)
# A model's agreement with a car's labels, as a share of what its confidence promises.
CONTRADICTED, FITTING = 0.4, 0.6
MOST_MODESTY = 4.0
FEWEST_RIGHT = 12  # answers beyond chance; with fewer, bad luck looks like bad labels
FAMILIAR = 0.8  # of the others' confidence. Below it the samples are new to the model, and not mislabelled
TORN = 0.7  # confidence; between two cars that contradict each other it cannot pass about a half
UNLEARNT = 0.1  # of the way from chance to always right

Verdicts = dict[str, bool]
"""By car: whether the fault shows. A car is left out if the round does not tell."""


class Strikes(msgspec.Struct, frozen=True, omit_defaults=True):
    length: int = 0
    direction: int = 0
    labels: int = 0
    unlearnt: int = 0
    """Rounds in which it has failed to learn its disputed labels even alone."""
    outvoted: bool = False
    """It is this car's labels that are wrong, and not those of the only other car."""

    @property
    def doubt(self) -> Doubt:
        trust = LOW_TRUST if self.direction or self.labels else 1.0
        if self.labels >= NAMED_AT and self.outvoted:
            return Doubt(trust, "labels")
        if self.labels > 1 and not self.outvoted:
            return Doubt(trust, "disputed")
        named = (reason for reason in ("direction", "length") if getattr(self, reason) >= NAMED_AT)
        return Doubt(trust, next(named, "watched"))


class Reliability:
    def __init__(self, stored: Stored, out: Effects) -> None:
        self._out = out
        self.strikes = {name: unpack(each, Strikes) for name, each in stored_under(stored, KEY)}
        self._checks: dict[str, Mapping[str, LabelCheck | None]] = {}
        """By car, then by task, since the last round."""
        self._unlearnt: set[str] = set()

    def doubts(self) -> dict[str, Doubt]:
        doubts = sorted((each.doubt.trust, name, each.doubt) for name, each in self.strikes.items())
        return {name: doubt for _, name, doubt in doubts[:MAX_DOUBTS]}

    def trusts_labels(self, name: str) -> bool:
        return not self.strikes.get(name, Strikes()).labels

    def on_scores(self, report: Report, model: ModelSpec) -> None:
        self._checks[report.vehicle] = report.label_checks
        for task, served in report.served.items():
            if served.own and served.score and _is_guessing(served.score, model.tasks.get(task)):
                self._unlearnt.add(report.vehicle)

    def judge(self, closed: Round) -> None:
        cosines = _cosines(closed)
        lengths, directions = _too_long(closed), _opposed(closed, cosines)
        if closed.pool.sums:  # a masked update has no direction by which its car could clear itself
            directions = dict.fromkeys(self.strikes, False)
        labels, outvoted = self._contradicted()
        if not any(labels.values()) and (lesser := self._lesser_of_a_torn_pair(closed, cosines)):
            labels[lesser] = True
        for name in sorted(lengths.keys() | directions.keys() | labels.keys()):
            old = self.strikes.get(name, Strikes())
            label_strikes = _counted(old.labels, labels.get(name))
            unlearnt = min(old.unlearnt + 1, MAX_STRIKES) if label_strikes and name in self._unlearnt else 0
            convicted = old.outvoted or name in outvoted or unlearnt == MAX_STRIKES
            new = Strikes(
                0 if lengths.get(name) is False else _counted(old.length, lengths.get(name)),
                _counted(old.direction, directions.get(name)),
                label_strikes,
                unlearnt,
                label_strikes > 0 and convicted,
            )
            if new != old:
                self._book(name, old, new)
        self._checks, self._unlearnt = {}, set()

    def _book(self, name: str, old: Strikes, new: Strikes) -> None:
        clean = new == Strikes()
        self._out.store(KEY + name, None if clean else pack(new))
        if clean:
            del self.strikes[name]
        else:
            self.strikes[name] = new
        if new.doubt != old.doubt:
            self._out.log("trust", vehicle=name, trust=new.doubt.trust, reason=new.doubt.reason)

    def _contradicted(self) -> tuple[Verdicts, set[str]]:
        """The fleet's model is as sure of this car's samples as of the others', yet its labels differ."""
        verdicts, outvoted = dict.fromkeys(self._checks, False), set()
        for task in {task for checks in self._checks.values() for task in checks}:
            checks = {name: check for name, each in self._checks.items() if (check := each.get(task))}
            fitting = [check for check in checks.values() if _fits(check)]
            if not fitting or 2 * len(fitting) < len(checks):
                continue
            familiar = FAMILIAR * statistics.median(check.confidence for check in fitting)
            # A young model is right more often than it promises.
            modesty = statistics.median_high(check.agreement / check.confidence for check in fitting)
            for name, check in checks.items():
                expected = check.confidence * min(max(modesty, 1), MOST_MODESTY)
                telling = expected * check.samples >= FEWEST_RIGHT and check.confidence >= familiar
                if telling and check.agreement < CONTRADICTED * expected:
                    verdicts[name] = True
                    if not _fits(check) and len(fitting) > 1 and 2 * len(fitting) > len(checks):
                        outvoted.add(name)
                elif telling and check.agreement < FITTING * expected and not verdicts.get(name):
                    verdicts.pop(name, None)
        return verdicts, outvoted

    def _lesser_of_a_torn_pair(self, closed: Round, cosines: dict[bytes, float]) -> str | None:
        """Two cars of one weight that contradict each other both fit the model, until one gives way."""
        if len(closed.vehicles) != 2 or len(cosines) != 2 or max(cosines.values()) >= OPPOSED:
            return None
        one, other = (self._checks.get(name, {}) for name in closed.vehicles)
        pairs = ((one[task], other[task]) for task in one.keys() & other.keys())
        if not any(
            all(check and _fits(check) and check.confidence < TORN for check in pair) for pair in pairs
        ):
            return None

        def standing(name: str) -> tuple[bool, int]:
            evidence = (shares[name].evidence or 0 for shares in closed.shares.values() if name in shares)
            return self.trusts_labels(name), sum(evidence)

        return min(sorted(closed.vehicles, reverse=True), key=standing)


def _is_guessing(score: Score, task: TaskSpec | None) -> bool:
    """A kind knows what guessing scores in its own metric, but not in one that a task has chosen."""
    kind = installed_kind(task) if task and task.metric is None else None
    chance, (_, value, is_share) = kind.chance_accuracy if kind else None, score.headline
    return is_share and chance is not None and value is not None and value - chance < UNLEARNT * (1 - chance)


def _fits(check: LabelCheck | None) -> bool:
    if check is None or check.agreement * check.samples < FEWEST_RIGHT:
        return False
    return check.agreement >= FITTING * check.confidence > 0


def _counted(strikes: int, fault: bool | None) -> int:
    return strikes if fault is None else min(strikes + 1, MAX_STRIKES) if fault else max(strikes - 1, 0)


def _too_long(closed: Round) -> Verdicts:
    verdicts = dict.fromkeys(closed.vehicles, False)
    for part, shares in closed.shares.items():
        # Private cars claim no evidence, and their noisy updates have another length than the others'.
        for private in (False, True):
            alike = {name: share for name, share in shares.items() if (share.evidence is None) == private}
            if len(alike) > 2:
                usual, much = (
                    median_norm(list(alike.values())),
                    MUCH_MORE_EVIDENCE * closed.median_evidence(part),
                )
                for name, share in alike.items():
                    verdicts[name] |= share.norm > LONG * usual and (share.evidence or 0) <= much
    return verdicts


def _cosines(closed: Round) -> dict[bytes, float]:
    examined = sorted(closed.examined.items()) if len(closed.examined) > 1 else []
    updates = {key: (decode_parts(each.parts, closed.layout), each.weight) for key, each in examined}
    return agreements(updates, closed.layout)


def _opposed(closed: Round, cosines: dict[bytes, float]) -> Verdicts:
    verdicts: Verdicts = {}
    cars = sum(closed.examined[key].vehicles for key in cosines)
    for key, cosine in cosines.items():
        each = closed.examined[key]
        if len(cosines) > 2:
            opposed = stands_out(key, cosines)
        else:  # the other is a cluster whose head found no discord in it
            opposed = cosine < OPPOSED and 3 * each.vehicles <= cars
        if opposed or cosine > 0:
            verdicts[each.vehicle] = verdicts.get(each.vehicle, False) or opposed
    return verdicts
