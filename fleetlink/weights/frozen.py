"""Frozen weights are one file, named by its hash. They are in no version, job or checkpoint."""

import hashlib

import safetensors.numpy

from fleetlink.weights.layout import FrozenFile, Layout, Parts


def split_frozen(layout: Layout, encoder: Parts) -> tuple[Layout, Parts, bytes | None]:
    """What the fleet's versions hold, and the content of the frozen file, if there is one."""
    frozen = {name: values for name, values in encoder.items() if name not in layout.travelling}
    if not frozen:
        return layout, encoder, None
    content = safetensors.numpy.save(frozen)
    file = FrozenFile(hashlib.sha256(content).hexdigest(), sum(layout.parts[name].size for name in frozen))
    return Layout(layout.travelling, file), {name: encoder[name] for name in layout.travelling}, content
