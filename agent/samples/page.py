"""A page that shows stored samples with their labels. It is one file, without scripts."""

import base64
from collections.abc import Sequence
from html import escape
from io import BytesIO

import numpy as np
from PIL import Image

from agent.samples.batch import Array, has_places, takes_frames
from agent.samples.store.snapshot import Snapshot
from agent.serving.drawing import draw_targets
from fleetlearn.tasks import kind_of
from fleetlink.config.model_spec import TaskSpec

MAX_SHOWN = 1200  # about 5 MB of small images
MAX_PER_CLASS = 48
_SIDE_PX = 160
_FRAME_SIDE_PX = 480
_MAX_POINTS = 200
_MAX_WRITTEN = 8  # a signal of more values is drawn
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9")  # Okabe and Ito's
_STYLE = """
:root { color-scheme: light dark; font: 15px system-ui, sans-serif }
body { margin: 1.5rem auto; padding: 0 1rem; max-width: 78rem; overflow-wrap: anywhere }
h2 { font-size: 1.1rem; margin: 1.5rem 0 .5rem }
small, figcaption { font-weight: normal; opacity: .75 }
section { display: flex; flex-wrap: wrap; gap: .4rem }
figure { margin: 0; font-size: .8rem }
img { display: block; height: 64px; max-width: 100%; image-rendering: pixelated }
img.frame { height: auto; image-rendering: auto }
section:has(.frame) { align-items: start }
svg, code { display: block; border: 1px solid #8886; border-radius: 3px }
code { padding: .3rem .5rem }
polyline { fill: none; stroke-width: 1.5 }
"""


def samples_page(
    task: str, spec: TaskSpec, samples: Snapshot, columns: Sequence[str], notes: Sequence[str]
) -> str:
    by_class = kind_of(spec).by_class(samples.y)
    sections = by_class or {"Inputs and targets": np.arange(len(samples))}
    most = max(1, min(MAX_PER_CLASS, MAX_SHOWN // len(sections))) if by_class else 2 * MAX_PER_CLASS
    body = [f"<h1>Samples of {escape(task)}</h1>", *(f"<p>{escape(note)}</p>" for note in notes)]
    body.append(_legend(spec, columns))
    by_model = samples.model_labelled()
    for name, indices in sections.items():
        count = min(most, len(indices))
        shown = indices[np.linspace(0, len(indices) - 1, count).round().astype(int)]
        share = (
            f"{count} of {len(indices):,}, from oldest to newest" if count < len(indices) else count or "none"
        )
        label = name if by_class else None
        figures = (_figure(samples.take([n])[0], samples.y[n], label, spec, by_model[n]) for n in shown)
        body.append(f"<h2>{escape(name)} <small>{share}</small></h2><section>{''.join(figures)}</section>")
    return (
        '<!doctype html><html lang="en"><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f"<title>Samples of {escape(task)}</title><style>{_STYLE}</style>" + "\n".join(body) + "</html>\n"
    )


def _legend(spec: TaskSpec, columns: Sequence[str]) -> str:
    names = [escape(name) for name in columns[:50]]
    if len(spec.shape) == 2 and len(columns) == spec.shape[1]:
        names = [f'<b style="color: {_colour(n)}">{name}</b>' for n, name in enumerate(names)]
    return f"<p>Inputs: {', '.join(names)}</p>" if names else ""


def _figure(x: Array, y: Array, label: str | None, spec: TaskSpec, by_model: bool) -> str:
    """With a label, its section's heading already says what the target is."""
    captions = []
    if has_places(spec):
        mark = "<figcaption>model-labelled</figcaption>" if by_model else ""
        return f"<figure>{_frame(draw_targets(x, y, spec), 'A frame with its labels')}{mark}</figure>"
    if takes_frames(spec):
        picture = _frame(Image.fromarray(x), _written(y.ravel()))
    elif spec.input == "image":
        picture = _image(x, label or _written(y.ravel()))
    elif x.ndim == 1 and x.size <= _MAX_WRITTEN:
        picture = f"<code>{_written(x)}</code>"
    else:
        picture = _plot(x.reshape(len(x), -1))
        captions.append(f"{x.min():.3g} to {x.max():.3g}")
    if label is None:
        captions.append(f"<b>→ {_written(y.ravel())}</b>")
    return f"<figure>{picture}<figcaption>{' '.join(captions)}</figcaption></figure>"


def _frame(image: Image.Image, text: str) -> str:
    image.thumbnail((_FRAME_SIDE_PX, _FRAME_SIDE_PX))
    image.save(jpeg := BytesIO(), "JPEG", quality=85)
    source = base64.b64encode(jpeg.getvalue()).decode()
    return f'<img class="frame" alt="{escape(text)}" src="data:image/jpeg;base64,{source}">'


def _image(x: Array, label: str) -> str:
    image, png = Image.fromarray(x), BytesIO()
    image.thumbnail((_SIDE_PX, _SIDE_PX))
    image.save(png, "PNG")
    return (
        f'<img alt="{escape(label)}" src="data:image/png;base64,{base64.b64encode(png.getvalue()).decode()}">'
    )


def _plot(x: Array) -> str:
    """A line for each channel, on one scale."""
    x = x[:: -(-len(x) // _MAX_POINTS), : 2 * len(_COLOURS)].astype(float)
    lefts, tops = np.linspace(3, _SIDE_PX - 3, len(x)), 61 - 58 * (x - x.min()) / (np.ptp(x) or 1)
    lines = []
    for channel, line in enumerate(tops.T):
        points = " ".join(f"{left:.1f},{top:.1f}" for left, top in zip(lefts, line, strict=True))
        lines.append(f'<polyline stroke="{_colour(channel)}" points="{points}"/>')
    return f'<svg width="{_SIDE_PX}" height="64">{"".join(lines)}</svg>'


def _colour(channel: int) -> str:
    return _COLOURS[channel % len(_COLOURS)]


def _written(values: Array) -> str:
    return ", ".join(f"{value:.5g}" for value in values[:_MAX_WRITTEN]) + ", ..." * (
        len(values) > _MAX_WRITTEN
    )
