"""All that a car's core does for privacy: the account of what is spent, and what its reports leave out."""

from collections.abc import Collection
from dataclasses import replace
from typing import Any

import msgspec

from fleetlearn.privacy.eligibility import trains_only_the_encoder, why_not_private
from fleetlink.config.model_spec import ModelSpec
from fleetlink.config.privacy import Privacy, Spent
from fleetlink.errors import UserError
from fleetlink.protocol.effects import Effects
from fleetlink.protocol.events import Conditions
from fleetlink.protocol.jobs import TrainJob
from fleetlink.protocol.messages import MAX_TASK_BYTES, Report, Tasks
from fleetlink.protocol.serving import Served
from fleetlink.security.identity import Keys, Signed
from fleetlink.weights.layout import Layout
from fleetlink.wire import Stored, pack, unpack


class PrivacyAccount:
    def __init__(self, keys: Keys, settings: Privacy, stored: Stored, out: Effects) -> None:
        self.settings = None if settings.epsilon is None else settings
        """None without privacy."""
        self.spent = unpack(stored["privacy"], Spent) if "privacy" in stored else Spent()
        self._give_up = settings.give_up
        self._keys = keys
        self._out = out
        self._confirmed = False

    @property
    def awaits_the_epc(self) -> bool:
        """A unit cannot tell that it was restored from a backup, so it asks before it spends."""
        return self.settings is not None and not self._confirmed

    @property
    def would_undo_privacy(self) -> bool:
        return self.settings is None and bool(self.spent.charges) and not self._give_up

    @property
    def may_train(self) -> bool:
        return not (self.is_used_up or self.awaits_the_epc or self.would_undo_privacy)

    def protect(self, job: TrainJob) -> TrainJob:
        return (
            job
            if self.settings is None
            else replace(job, privacy=self.settings, spent=self.spent, solo=False)
        )

    def censor(self, report: Report) -> Report:
        """A private car tells what it has spent, and nothing that its samples have decided."""
        signed = self._keys.sign(self.spent) if self.spent.charges else None
        report = msgspec.structs.replace(
            report, privacy=signed, wants_answer=report.wants_answer or self.awaits_the_epc
        )
        if self.settings is None:
            return report
        served = {
            task: Served(each.round, each.why, each.trained)
            if each.why in ("vouched", "released")
            else Served(None, "private")
            for task, each in report.served.items()
        }
        return msgspec.structs.replace(report, scores={}, label_checks={}, served=served)

    def censor_tasks(self, tasks: Collection[str] | None) -> Tasks:
        if self.settings or tasks is None or len(pack(list(tasks))) > MAX_TASK_BYTES:
            return None
        return tuple(sorted(tasks))

    def censor_error(self, problem: str) -> str:
        """An error's text may quote a sample."""
        return problem if self.settings is None else "see the unit's own status"

    def waiting_for(self, model: ModelSpec, conditions: Conditions) -> dict[str, bool]:
        shares_nothing = conditions.has_data and not self.shares(model, conditions.tasks)
        return {
            "samples of a task that can be trained privately": shares_nothing,
            "a larger privacy.epsilon: the budget is used up": self.is_used_up,
            "the EPC to say what privacy this unit has spent": self.awaits_the_epc,
            "privacy.epsilon in agent.toml: this unit has trained privately": self.would_undo_privacy,
        }

    def describe(self, model: ModelSpec, unprotected_rounds: int) -> dict[str, Any] | None:
        spent, settings = self.spent, self.settings
        if settings is None and not spent.charges:
            return None
        return {
            "epsilon": spent.epsilon,
            "delta": spent.delta or (settings and settings.delta),
            "budget": settings and settings.epsilon,
            "rounds": spent.rounds,
            "used_up": self.is_used_up,
            "unprotected_rounds": unprotected_rounds,
            "local_tasks": [name for name in model.tasks if not self.shares(model, [name])],
        }

    def on_answer(self, remembered: Signed | None) -> None:
        """The EPC can only hand back what this unit has signed, and only more than it knows of."""
        spent = remembered and remembered.verify(Spent, self._keys.signing_key)
        if spent and spent.rounds > self.spent.rounds:
            self.book(spent)
            self._out.log("privacy_recovered", rounds=spent.rounds)
        self._confirmed = True

    @property
    def is_used_up(self) -> bool:
        return self.settings is not None and self.spent.used_up == self.settings

    def shares(self, model: ModelSpec, tasks: Collection[str] | None) -> bool:
        """Whether samples of these tasks, or of all, would give an update."""
        return self.settings is None or any(
            trains_only_the_encoder(spec) and (tasks is None or name in tasks)
            for name, spec in model.tasks.items()
        )

    def book(self, spent: Spent | None) -> None:
        if spent is not None:
            self.spent = spent
            self._out.store("privacy", pack(spent))
            self._out.log("privacy_spent", epsilon=round(spent.epsilon, 3), used_up=self.is_used_up)

    def check_at_start(self, model: ModelSpec, layout: Layout) -> None:
        if self.would_undo_privacy:
            raise UserError(
                f"this unit has trained privately (ε = {self.spent.epsilon:.2f}), and one round without "
                "privacy would undo that. Set privacy.epsilon in agent.toml, or privacy.give_up = true."
            )
        # A unit in the field must still start, to get the policy that mends its model.
        if (
            self.settings is not None
            and not self.spent.charges
            and (obstacle := why_not_private(model, layout))
        ):
            raise UserError(f"privacy.epsilon: {obstacle}.")
