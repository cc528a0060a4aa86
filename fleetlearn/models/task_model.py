"""One task from raw input to output: local stem, shared encoder part, local decoder."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

from fleetlearn.models import decoders
from fleetlearn.models.augment import warp
from fleetlearn.models.modules import float_state, users_class
from fleetlearn.models.stems import STEMS, FitImage
from fleetlink.config.model_spec import ModelSpec, TaskSpec

# Errors below this count as squares, larger ones as they are. In units of half the output's range.
_HUBER_BETA = 0.1


class TaskModel(nn.Module):
    log_counts: Tensor

    def __init__(self, model: ModelSpec, name: str, encoder: nn.Module) -> None:
        super().__init__()
        self.spec = task = model.tasks[name]
        self.encoder = encoder.eval()
        self.stem = _stem(task, model.encoder[task.part].shape).eval()
        with torch.no_grad():
            inputs = self.encoder_input(self.example())
            encoded = self.encoder(inputs)
        features = encoded[0].numel()
        self.decoder = _decoder(task, features, f"{model.seed}/{name}")
        self.rebuild = decoders.reconstruction(features, inputs[0].numel()) if task.reconstruct else None
        self.criterion = users_class(task.loss)() if task.loss else None
        self.register_buffer("log_counts", torch.zeros(len(task.classes)), persistent=False)
        same_order = task.decoder_classes == task.classes
        self._places = None if same_order else [task.decoder_classes.index(each) for each in task.classes]
        with torch.no_grad():
            self._check_output(self.decoder.eval()(encoded))

    @property
    def local(self) -> dict[str, Tensor]:
        """The weights that the car trains and keeps."""
        fixed = ("encoder.", "decoder.") if isinstance(self.decoder, decoders.Anchors) else "encoder."
        return {key: tensor for key, tensor in float_state(self).items() if not key.startswith(fixed)}

    @property
    def ends(self) -> dict[str, Tensor]:
        """What a prediction needs besides the encoder: the stem, and the decoder or its anchors."""
        return {
            key: tensor for key, tensor in float_state(self).items() if key.startswith(("stem.", "decoder."))
        }

    @property
    def is_shared(self) -> bool:
        """Whether a version alone makes the whole model, the same on every car."""
        return self.ends.keys().isdisjoint(self.local)

    def decode(self, features: Tensor) -> Tensor:
        """A class keeps its output of the decoder for good, wherever it moves in the list."""
        output: Tensor = self.decoder(features)
        return output if self._places is None else output[:, self._places]

    def example(self, count: int = 2) -> Tensor:
        values = torch.rand(count, *self.spec.shape)
        return (255 * values).to(torch.uint8) if self.spec.input == "image" else values

    def prior(self, counts: NDArray[np.int64]) -> NDArray[np.float32]:
        """Added to the logits in training alone, so that a car does not unlearn the classes that it lacks."""
        return np.log1p(counts * isinstance(self.decoder, decoders.Anchors)).astype(np.float32)

    def forward(self, x: Tensor) -> Tensor:
        """Class probabilities, or values in the targets' own units."""
        scores = self.scores(x)
        return scores.softmax(1) if self.spec.classes else scores

    def scores(self, x: Tensor) -> Tensor:
        """As `forward`, but classes get logits."""
        output: Tensor = self.decode(self.encoder(self.encoder_input(x)))
        if self.spec.output_range:
            low, high = self.spec.output_range
            output = (output + 1) * ((high - low) / 2) + low
        return output + x[:, -1:] if self.spec.source == "gnss_speed" else output

    def encoder_input(self, x: Tensor) -> Tensor:
        inputs: Tensor = self.stem(self._as_floats(x))
        return inputs

    def training_input(self, x: Tensor) -> Tensor:
        task, floats = self.spec, self._as_floats(x)
        inputs: Tensor = self.stem(
            warp(floats) if task.augment and task.classes and task.input == "image" else floats
        )
        return inputs

    def loss(self, x: Tensor, y: Tensor) -> Tensor:
        task, inputs = self.spec, self.training_input(x)
        features = self.encoder(inputs)
        output = self.decode(features)
        if task.classes:
            output = output + self.log_counts
        else:
            y = _to_unit_range(y - x[:, -1:] if task.source == "gnss_speed" else y, task.output_range)
        loss: Tensor
        if self.criterion is not None:
            loss = self.criterion(output, y).mean()
        elif task.classes:
            loss = functional.cross_entropy(output, y)
        else:
            loss = functional.smooth_l1_loss(output, y, beta=_HUBER_BETA)
        if self.rebuild is not None:
            # Detached, or a trained stem would learn to put out a constant, which is easy to rebuild.
            loss = loss + functional.mse_loss(self.rebuild(features), inputs.detach().flatten(1))
        return loss

    def _as_floats(self, x: Tensor) -> Tensor:
        if self.spec.input == "signal":
            return _to_unit_range(x, self.spec.input_range)
        x = x.float()  # first, because TensorRT takes uint8 only straight into a Cast
        channels_first = x.unsqueeze(1) if len(self.spec.shape) == 2 else x.permute(0, 3, 1, 2)
        return channels_first.contiguous() / 255

    def _check_output(self, output: Tensor) -> None:
        wanted = len(self.spec.decoder_classes) or self.spec.outputs
        if self.spec.kind != "custom" and output.shape[1:] != (wanted,):
            raise ValueError(f"the decoder gives {list(output.shape[1:])} values a sample, not [{wanted}]")


def _to_unit_range(values: Tensor, span: tuple[float, float] | None) -> Tensor:
    return values if span is None else (values - span[0]) * (2 / (span[1] - span[0])) - 1


def _stem(task: TaskSpec, encoder_shape: tuple[int, ...]) -> nn.Module:
    if task.stem:
        return (STEMS.get(task.stem) or users_class(task.stem, STEMS))()
    if task.input == "image" and len(encoder_shape) > 1:
        return FitImage(encoder_shape)
    if task.shape != encoder_shape:
        raise ValueError(
            f"its shape is {list(task.shape)}, but encoder.{task.part} takes {list(encoder_shape)}. "
            "Make them equal, or give the task a stem"
        )
    return nn.Identity()


def _decoder(task: TaskSpec, features: int, seed: str) -> nn.Module:
    outputs = len(task.decoder_classes) or task.outputs
    name = task.decoder or ("anchors" if task.classes else "linear")
    if name == "anchors":
        return decoders.Anchors(features, outputs, seed)
    if name == "linear":
        return decoders.linear(features, outputs, starts_at_zero=not task.classes)
    return users_class(name, ("anchors", "linear"))(features, outputs, **task.decoder_options)
