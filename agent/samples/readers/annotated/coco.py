"""Reads the boxes in a COCO file."""

from collections.abc import Iterator
from pathlib import Path

import msgspec

from agent.samples.readers.annotated.boxes import Box, Drawn
from agent.samples.readers.lines import find_encoding
from fleetlink.errors import Unfit

MAX_BYTES = 1 << 30  # COCO's own training set has 450 MB


class _Image(msgspec.Struct):
    id: int | str
    file_name: str
    width: float | None = None
    height: float | None = None


class _Annotation(msgspec.Struct):
    image_id: int | str
    category_id: int | str
    bbox: tuple[float, float, float, float]
    iscrowd: bool | float | None = False


class _Category(msgspec.Struct):
    id: int | str
    name: str | int


class _File(msgspec.Struct):
    images: list[_Image]
    annotations: list[_Annotation]
    categories: list[_Category]


def read_coco(path: Path) -> Iterator[tuple[str, Drawn]]:
    """Each image's `file_name` and boxes."""
    coco = _decoded(path)
    names = {str(category.id): str(category.name) for category in coco.categories}
    boxes: dict[str, list[Box]] = {str(image.id): [] for image in coco.images}
    if len(boxes) < len(coco.images):
        raise Unfit("two of its images have the same id")
    for each in coco.annotations:
        if str(each.category_id) not in names:
            raise Unfit(f"an annotation has the category_id {each.category_id}, which `categories` lacks")
        if str(each.image_id) not in boxes:
            raise Unfit(f"an annotation has the image_id {each.image_id}, which `images` lacks")
        left, top, width, height = each.bbox
        box = Box((left, top, left + width, top + height), names[str(each.category_id)], bool(each.iscrowd))
        boxes[str(each.image_id)].append(box)
    for image in coco.images:
        size = (image.width or 0, image.height or 0)
        yield image.file_name, Drawn(boxes[str(image.id)], size if min(size) > 0 else None)


def _decoded(path: Path) -> _File:
    if path.stat().st_size > MAX_BYTES:
        raise Unfit(f"it is over the limit of {MAX_BYTES >> 30} GiB. Split it")
    try:
        text = path.read_text(find_encoding(path), "replace").lstrip("\ufeff")
        return msgspec.json.decode(text, type=_File, strict=False)
    except (msgspec.DecodeError, RecursionError) as error:
        raise Unfit(f"this is not a COCO file of boxes ({error})") from None
