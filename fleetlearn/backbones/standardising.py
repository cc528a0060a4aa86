"""Centres and scales each channel of a backbone's maps. Without it a few loud ones drown the rest.

`init` has no frames, so the statistics come from "dead leaves" pictures, which networks take much as they
take natural ones (Baradad et al., 2021, arXiv:2106.05963).
"""

import numpy as np
from onnx import ModelProto
from PIL import Image, ImageDraw, ImageFilter

from fleetlearn.backbones.frozen import INPUT, Graph, session_for
from fleetlearn.backbones.nodes import Nodes
from fleetlearn.samples import Array

_PICTURES, _LEAVES = 16, 1500
_QUIET = 0.1  # of the median channel's spread; keeps a channel that these pictures miss from being blown up


def standardised(graph: Graph, height: int, width: int) -> Graph:
    session, random = session_for(graph.content), np.random.default_rng(0)
    found = [session.run(None, {INPUT: _dead_leaves(height, width, random)[None]}) for _ in range(_PICTURES)]
    model, nodes = ModelProto.FromString(graph.content), Nodes("standard")
    for output, each in zip(model.graph.output, zip(*found, strict=True), strict=True):
        maps = np.concatenate(each)
        mean, spread = maps.mean((0, 2, 3))[:, None, None], maps.std((0, 2, 3))[:, None, None]
        [maker] = [node for node in model.graph.node if output.name in node.output]
        maker.output[0] = f"{output.name}.raw"
        centred = nodes.add("Sub", [maker.output[0], nodes.constant(mean)])
        scale = 1 / (spread + _QUIET * np.median(spread)).clip(1e-6)
        nodes.add("Mul", [centred, nodes.constant(scale.astype(np.float32))], output.name)
    model.graph.node.extend(nodes.nodes)
    model.graph.initializer.extend(nodes.constants)
    return graph._replace(content=model.SerializeToString())


def _dead_leaves(height: int, width: int, random: np.random.Generator) -> Array:
    """Shapes of all sizes that cover each other, as the things in a scene do."""
    picture = Image.new("RGB", (width, height), "grey")
    pen = ImageDraw.Draw(picture)
    light, colourful, smallest, blur = random.uniform((60, 4, 1, 0.3), (170, 30, 4, 1.2))
    sizes = (
        smallest / random.uniform(1e-4, 1, (_LEAVES, 1, 1)) ** 0.7 * random.uniform(0.2, 1, (_LEAVES, 1, 2))
    )
    leaves = random.uniform(0, (width, height), (_LEAVES, 1, 2)) + sizes * random.normal(size=(_LEAVES, 4, 2))
    colours = random.normal(light, 45, (_LEAVES, 1)) + random.normal(0, colourful, (_LEAVES, 3))
    for index, (corners, colour) in enumerate(
        zip(leaves, colours.clip(0, 255).astype(int).tolist(), strict=True)
    ):
        if index % 2:
            pen.polygon(corners.ravel().tolist(), tuple(colour))
        else:
            pen.rectangle([*corners.min(0), *corners.max(0)], tuple(colour))
    return np.asarray(picture.filter(ImageFilter.GaussianBlur(float(blur))))
