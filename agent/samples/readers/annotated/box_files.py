"""The formats that have a file of boxes for each frame: YOLO, KITTI and Pascal VOC."""

from collections.abc import Callable
from pathlib import Path
from xml.etree import ElementTree

from agent.samples.readers.annotated.boxes import Box, Drawn, numbers
from agent.samples.readers.lines import text_lines
from fleetlink.errors import Unfit

SUFFIXES = (".txt", ".xml")
MAX_BYTES = 4 << 20
_KITTI_FIELDS = (15, 16)  # the last is a detector's score
_MAX_SHARE = 1.5  # a box may stick out of its frame


def read_boxes(file: Path, name_of: Callable[[int], str]) -> Drawn:
    """`name_of` gives the class for one of YOLO's numbers."""
    try:
        if file.stat().st_size > MAX_BYTES:
            raise Unfit(f"it is over the limit of {MAX_BYTES >> 20} MiB")
        return _voc(file) if file.suffix.lower() == ".xml" else _text(file, name_of)
    except Unfit as error:
        raise Unfit(f"{file.name}: {error}") from None


def _text(file: Path, name_of: Callable[[int], str]) -> Drawn:
    lines = [(number, line.split()) for number, line in text_lines(file)]
    is_kitti = bool(lines) and len(lines[0][1]) in _KITTI_FIELDS and not lines[0][1][0][0].isdecimal()
    boxes = []
    for number, fields in lines:
        try:
            boxes.append(_kitti(fields) if is_kitti else _yolo(fields, name_of))
        except Unfit as error:
            raise Unfit(f"line {number}: {error}") from None
    return Drawn(boxes, in_shares=not is_kitti)


def _kitti(fields: list[str]) -> Box:
    if len(fields) not in _KITTI_FIELDS:
        raise Unfit(f"it has {len(fields)} values, but KITTI's lines have 15")
    return Box(numbers(fields[4:8]), None if fields[0].lower() == "dontcare" else fields[0])


def _yolo(fields: list[str], name_of: Callable[[int], str]) -> Box:
    is_outline = len(fields) >= 7 and len(fields) % 2 == 1
    if len(fields) not in (5, 6) and not is_outline:  # the sixth is a detector's score
        raise Unfit(f"it has {len(fields)} values, but YOLO's lines have 5 and KITTI's 15")
    label, *values = numbers(fields)
    if max(map(abs, values if is_outline else values[:4])) > _MAX_SHARE:
        raise Unfit("YOLO's boxes are shares of the frame from 0 to 1, not pixels")
    if not label.is_integer():
        raise Unfit(f"{fields[0]} is not a class's number")
    if is_outline:
        across, down = values[::2], values[1::2]
        return Box((min(across), min(down), max(across), max(down)), name_of(int(label)))
    x, y, width, height = values[:4]
    return Box((x - width / 2, y - height / 2, x + width / 2, y + height / 2), name_of(int(label)))


def _voc(file: Path) -> Drawn:
    try:
        root = ElementTree.fromstring("\n".join(line for _, line in text_lines(file)))
    except ElementTree.ParseError as error:
        raise Unfit(f"it is not XML ({error})") from None
    if root.tag.lower() != "annotation":
        raise Unfit(f"it starts with <{root.tag}>, but Pascal VOC's files start with <annotation>")
    boxes = []
    for each in root.findall("object"):
        name = each.findtext("name", "").strip()
        sides = [each.findtext(f"bndbox/{side}") for side in ("xmin", "ymin", "xmax", "ymax")]
        if not name or None in sides:
            raise Unfit("an <object> lacks its <name>, or a <bndbox> with xmin, ymin, xmax and ymax")
        boxes.append(
            Box(numbers(sides), name, each.findtext("difficult", "").strip().lower() in ("1", "true"))
        )
    width, height = numbers(root.findtext(f"size/{side}") or 0 for side in ("width", "height"))
    return Drawn(boxes, (width, height) if min(width, height) > 0 else None)
