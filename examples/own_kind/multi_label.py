"""A task kind in which a sample has any number of classes. Name it as `kind = "multi_label:MultiLabel"`."""

import numpy as np

from fleetlearn.tasks import Metric, Targets, TaskKind
from fleetlink.errors import Unfit


class MultiLabel(TaskKind):
    metric = Metric("Hamming accuracy", higher_is_better=True)
    output_name = "probabilities"

    def check(self):
        if not self.spec.classes:
            raise ValueError("a multi-label task needs classes")

    @property
    def targets(self):
        return Targets("u1", (len(self.spec.classes),), self.spec.classes)

    def fit_targets(self, y):
        if y.shape[1:] != self.targets.shape or not np.isin(y, (0, 1)).all():
            raise Unfit(f"y must hold a 0 or 1 for each of {', '.join(self.spec.classes)}")
        return y.astype("u1")

    def loss(self, decoded, targets):
        from torch.nn import functional  # here, so that the daemon and your application load no torch

        return functional.binary_cross_entropy_with_logits(decoded, targets.float())

    def outputs(self, decoded, x):
        return decoded.sigmoid()

    def errors(self, outputs, y):
        return ((self.answer(outputs) != y) | np.isnan(outputs)).mean(1)

    @staticmethod
    def answer(outputs):
        return outputs > 0.5

    @staticmethod
    def describe(answer, classes):
        present = [name for name, is_present in zip(classes, answer, strict=True) if is_present]
        return {"classes": present}, ", ".join(present) or "none"
