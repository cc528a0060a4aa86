"""A regression's targets with the user's own decoder and loss. The output may have any shape."""

from fleetlearn.tasks.metric import Metric
from fleetlearn.tasks.regression import Regression


class Custom(Regression):
    metric = Metric("loss")
    scored_by_loss = True

    def check(self) -> None:
        super().check()
        if not (self.spec.decoder and self.spec.loss):
            raise ValueError("a custom task needs a decoder and a loss")

    def check_decoded(self, shape: tuple[int, ...]) -> None:
        pass
