"""Which tasks and models can be trained privately. No torch here: the daemon and the EPC ask."""

from fleetlearn.tasks import installed_kind
from fleetlink.config.model_spec import ModelSpec, TaskSpec
from fleetlink.weights.layout import Layout


def trains_only_the_encoder(task: TaskSpec) -> bool:
    """Nothing between its samples and its loss is the car's own, except the class counts."""
    kind = installed_kind(task)
    own = task.stem or task.loss or task.reconstruct
    if kind is None or own:
        return False
    return (kind.has_fixed_decoder or task.share_decoder) and kind.loss_is_per_sample


def why_not_private(model: ModelSpec, layout: Layout) -> str | None:
    tasks = {name: task for name, task in model.tasks.items() if trains_only_the_encoder(task)}
    if not tasks:
        return (
            f"every task of the model {model.name} has a decoder, stem or loss of the car's own, which would "
            "carry its data into the encoder's gradient. Use the decoder anchors, or share_decoder = true"
        )
    owners = {task.part: f"encoder.{task.part}" for task in tasks.values()}
    owners |= {f"{task.part}.decoder.{name}": f"tasks.{name}.decoder" for name, task in tasks.items()}
    if with_statistics := sorted(owners[part] for part in owners if f"{part}.statistics" in layout.parts):
        return (
            f"{with_statistics[0]} keeps running statistics of the samples, which no noise hides. "
            "Freeze those layers, or use GroupNorm"
        )
    return None
