"""Which layers of an encoder part are trained, by the patterns in its model file."""

from fnmatch import fnmatchcase
from itertools import accumulate

from torch import nn

from fleetlink.config.model_spec import PartSpec


def freeze(module: nn.Module, part: PartSpec) -> list[nn.Module]:
    """Returns the layers that must run as in inference, so that their statistics stand still."""
    layers = dict(module.named_modules(remove_duplicate=False))
    weights = dict(module.named_parameters(remove_duplicate=False))
    patterns, trains = part.trained or part.frozen, bool(part.trained)
    for pattern in patterns:
        if not any(_matches(name, (pattern,)) for name in [*layers, *weights]):
            known = ", ".join(child for child, _ in module.named_children())
            verb = "train" if trains else "freeze"
            raise ValueError(f"there is no layer {pattern!r} to {verb}. The module has: {known}")
    if trains:
        module.requires_grad_(False)
    for name, weight in weights.items():
        if _matches(name, patterns):
            weight.requires_grad_(trains)
    return [
        layer
        for name, layer in layers.items()
        if _matches(name, patterns) != trains or (part.backbone and _froze_itself(layer))
    ]


def _matches(name: str, patterns: tuple[str, ...]) -> bool:
    """A pattern for a layer holds for all that is inside it."""
    enclosing = accumulate(name.split("."), "{}.{}".format) if name else ()
    return any(each == pattern or fnmatchcase(each, pattern) for each in enclosing for pattern in patterns)


def _froze_itself(layer: nn.Module) -> bool:
    weights = list(layer.parameters())
    return bool(weights) and not any(weight.requires_grad for weight in weights)
