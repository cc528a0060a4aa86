"""Which tasks and models can be trained privately. No torch here: the daemon and the EPC ask."""

from fleetlearn.tasks import installed_kind
from fleetlink.config.model_spec import PYRAMID, ModelSpec, TaskSpec
from fleetlink.weights.layout import Layout


def trains_only_the_encoder(task: TaskSpec) -> bool:
    """Nothing between its samples and its loss is the car's own, except the class counts."""
    kind = installed_kind(task)
    own = task.stem or task.loss or task.reconstruct
    return kind is not None and kind.has_fixed_decoder and kind.loss_is_per_sample and not own


def why_not_private(model: ModelSpec, layout: Layout) -> str | None:
    parts = {task.part for task in model.tasks.values() if trains_only_the_encoder(task)}
    if pyramids := sorted(part for part in parts or model.encoder if model.encoder[part].module == PYRAMID):
        return f"encoder.{pyramids[0]} is a {PYRAMID}, which cannot be trained privately"
    if not parts:
        return (
            f"every task of the model {model.name} has a decoder, stem or loss of the car's own, which would "
            "carry its data into the encoder's gradient. Use classes with the default decoder, anchors"
        )
    if with_statistics := sorted(part for part in parts if f"{part}.statistics" in layout.parts):
        return (
            f"encoder.{with_statistics[0]} keeps running statistics of the samples, which no noise hides. "
            "Freeze those layers, or use GroupNorm"
        )
    return None
