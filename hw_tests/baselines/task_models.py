"""One whole model per task, as parts that the EPC averages like any others."""

from collections.abc import Mapping
from dataclasses import dataclass

from torch import Tensor

from fleetlearn.models.modules import read
from fleetlearn.models.network import TaskState, initial_encoder, network_for
from fleetlink.config.model_spec import ModelSpec
from fleetlink.weights.frozen import split_frozen
from fleetlink.weights.layout import Layout, Part, Parts, Tensors, Vector


@dataclass(frozen=True)
class TaskModels:
    """A task has `TASK/PART` for each part that it trains, and `TASK:decoder` if it has weights of its own.

    Only the cars that have a task send its parts, so the EPC's mean of a part is the mean over those cars.
    """

    model: ModelSpec

    def initial(self) -> tuple[Layout, Parts]:
        """Every task starts from the weights that the product starts from."""
        layout, encoder = initial_encoder(self.model)
        parts = {name: part for name, part in layout.parts.items() if part.kind == "frozen"}
        values = {name: encoder[name] for name in parts}
        for task in self.model.tasks:
            for name in self.parts_of(task):
                parts[f"{task}/{name}"] = _for_task(task, layout.parts[name])
            weights = self._fresh_decoder(task)
            if weights:
                parts[f"{task}:decoder"] = _for_task(task, _part_of(weights))
            values |= self.pack(task, encoder, weights)
        return split_frozen(Layout(parts), values)[:2]

    def parts_of(self, task: str) -> list[str]:
        return network_for(self.model).trained_by([task])

    def pack(self, task: str, encoder: Parts, decoder: Tensors) -> Parts:
        parts = {f"{task}/{name}": encoder[name] for name in self.parts_of(task)}
        return parts | (Layout({f"{task}:decoder": _part_of(decoder)}).flatten(decoder) if decoder else {})

    def encoder(self, task: str, shared: Parts) -> Parts:
        return {name: shared[f"{task}/{name}"] for name in self.parts_of(task)}

    def decoder(self, task: str, shared: Parts) -> Tensors:
        """With the stem: all that the product keeps on the car."""
        name = f"{task}:decoder"
        if name not in shared:
            return {}
        layout = Layout({name: _part_of(network_for(self.model).tasks[task].local)})
        return layout.tensors({name: shared[name]})

    def _fresh_decoder(self, task: str) -> Tensors:
        network = network_for(self.model)
        network.load_task(task, TaskState())
        return read(network.tasks[task].local)


def _part_of(tensors: Mapping[str, Vector | Tensor]) -> Part:
    return Part("weights", {name: tuple(values.shape) for name, values in tensors.items()})


def _for_task(task: str, part: Part) -> Part:
    """A layout's tensors all need names of their own."""
    return Part(part.kind, {f"{task}/{name}": shape for name, shape in part.shapes.items()})
