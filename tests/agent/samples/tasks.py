import msgspec
import numpy as np
from msgspec.structs import replace

from agent.samples.batch import Batch, own_groups
from fleetlink.config.model_spec import ModelSpec, TaskSpec

SIGNS = TaskSpec(shape=(16, 16, 3), classes=("stop", "give way", "Vorfahrt für"))
DIGITS = TaskSpec(shape=(28, 28), classes=tuple("0123456789"))
ROAD = TaskSpec(input="signal", shape=(3,), classes=("dry", "wet"))
GRIP = TaskSpec(kind="regression", input="signal", shape=(2, 3), outputs=2)
SPEED = TaskSpec(kind="regression", input="signal", shape=(20,), source="gnss_speed")
MODEL = ModelSpec(
    name="test", tasks={"signs": SIGNS, "digits": DIGITS, "road": ROAD, "grip": GRIP, "speed": SPEED}
)


def change_task(unit, task, **fields):
    """As the daemon does when the fleet's model changes."""
    model = unit.model()
    model = replace(model, tasks=model.tasks | {task: replace(model.tasks[task], **fields)})
    unit.model_file.write_bytes(msgspec.json.encode(model))
    return model


def signs(count, seed=0, label=None, per_group=None):
    """Noise whose first pixel tells its label."""
    rng = np.random.default_rng(seed)
    x = rng.integers(0, 256, (count, *SIGNS.shape), np.uint8)
    groups = own_groups(x)[np.arange(count) // (per_group or 1) * (per_group or 1)]
    y = groups % 3 if label is None else np.full(count, label)
    x[:, 0, 0, 0] = y
    return Batch(x, y, groups)


def stored(store, split, task="signs"):
    with store.snapshot(task, MODEL.tasks[task], split) as snapshot:
        return {sample.tobytes() for sample in snapshot.take(range(len(snapshot)))}


def as_set(x):
    return {sample.tobytes() for sample in x}
