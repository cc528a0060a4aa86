"""Samples as the store keeps them. Whoever adds them packs them, so the daemon never handles a picture."""

from collections.abc import Sequence
from io import BytesIO
from typing import NamedTuple

import numpy as np
import zstandard

from agent.samples.batch import Array, Batch, ModelLabelled, digest
from agent.samples.looks import scene_of, thumbnail
from agent.samples.store.form import Form
from fleetlearn.tasks import Boxes, Masks

JPEG_QUALITY = 92


class Frame(NamedTuple):
    jpeg: bytes
    decoded: int
    """The fingerprint of the pixels that come back, by which a frame is known after an export."""
    scene: int


class Packed(NamedTuple):
    fingerprint: int
    group: int
    label: int
    y: bytes | None
    x: bytes
    """Empty where there is a frame."""
    frame: Frame | None
    model_labelled: bool = False


def pack(batch: Batch, form: Form) -> list[Packed]:
    samples, by_model = [], isinstance(batch, ModelLabelled)
    for inputs, target, group in zip(batch.x, batch.y, batch.groups.tolist(), strict=True):
        x = inputs.tobytes()
        label, y = (int(target), None) if form.has_labels else (0, _packed_target(target, form))
        # A picture has one class, but the same signal may well be followed by different values.
        fingerprint = digest(x + y if y and not form.is_image else x)
        frame = _compressed(inputs) if form.jpeg else None
        samples.append(Packed(fingerprint, group, label, y, b"" if frame else x, frame, by_model))
    return samples


def renumbered(sample: Packed, form: Form, places: Sequence[int | None]) -> Packed:
    """For a list of classes that has those of `form` at `places`."""
    if sample.y is None:
        return sample._replace(label=places[sample.label] or 0)
    return sample._replace(y=_packed_target(unpacked_target(sample.y, form, places), form))


def unpacked_target(y: bytes, form: Form, places: Sequence[int | None]) -> Array:
    """A mask or boxes, for a list of classes that has those of `form` at `places`."""
    kind, shape = (Masks, form.shape[:2]) if form.places == "masks" else (Boxes, (-1, 6))
    values = np.frombuffer(zstandard.decompress(y), form.y_dtype).reshape(shape)
    return values if list(places) == list(range(len(places))) else kind.renumbered(values, places)


def decoded(jpeg: bytes) -> bytes:
    from PIL import Image

    return Image.open(BytesIO(jpeg), formats=["JPEG"]).tobytes()


def to_jpeg(pixels: Array) -> bytes:
    from PIL import Image

    file = BytesIO()
    # Colour keeps its full resolution, as a distant traffic light is a few pixels wide.
    Image.fromarray(pixels).save(file, "JPEG", quality=JPEG_QUALITY, subsampling="4:4:4")
    return file.getvalue()


def _compressed(pixels: Array) -> Frame:
    jpeg = to_jpeg(pixels)
    return Frame(jpeg, digest(decoded(jpeg)), scene_of(thumbnail(pixels)))


def _packed_target(target: Array, form: Form) -> bytes:
    return zstandard.compress(target.tobytes()) if form.places else target.tobytes()
