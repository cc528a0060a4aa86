"""A tiny data folder in the layout of `fetch-data --model drive`, and a model for it that needs no hub."""

import numpy as np
from PIL import Image

MODEL = """
[encoder.camera]
module = "pyramid"
backbone = "tests.support.backbones:Stages"
frozen = ["*"]
options = { width = 16 }
shape = [32, 48, 3]

[tasks]
road = { kind = "segmentation", classes = ["Sky", "Lit block"] }
signs = { kind = "detection", classes = ["stop"] }
steering = { kind = "regression" }
"""
VOC = (
    "<annotation><filename>{name}</filename><size><width>{width}</width><height>{height}</height></size>"
    "<object><name>stop</name><bndbox><xmin>{left}</xmin><ymin>{top}</ymin><xmax>{right}</xmax>"
    "<ymax>{bottom}</ymax></bndbox></object></annotation>"
)
PHOTOS = range(95, 150)  # in the order of letters, 100 would come before 95
DRIVE_FRAMES = 1000


def block(number):
    """A frame with a bright block, its mask, and the block's left edge. Its corner holds `number`."""
    left, mask = 8 + number * 7 % 24, np.zeros((32, 48), np.uint8)
    mask[10:24, left : left + 14] = 1
    frame = np.repeat(mask[..., None] * 200, 3, 2)
    frame[0, 0, :2] = divmod(number, 256)
    return frame, mask, left


def numbers(samples):
    return [256 * int(high) + int(low) for high, low, _ in samples.x[:, 0, 0]]


def save(path, pixels):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path)


def write(folder):
    """Returns the settings that make `streets` use it."""
    for split, first, count in (("train", 0, 24), ("val", 100, 3), ("test", 200, 5)):
        pairs = {n: (f"{split}/{n}.png", f"{split}annot/{n}.png") for n in range(first, first + count)}
        for number, pair in pairs.items():
            for name, pixels in zip(pair, block(number), strict=False):
                save(folder / "camvid" / name, pixels)
        (folder / f"camvid/{split}.txt").write_text("".join(f"{a} {b}\n" for a, b in pairs.values()))
    (folder / "road_signs/annotations").mkdir(parents=True)
    for number in PHOTOS:
        frame, _, left = block(number)
        save(folder / f"road_signs/images/road{number}.png", frame)
        box = {"left": left, "top": 10, "right": left + 14, "bottom": 24, "width": 48, "height": 32}
        text = VOC.format(name=f"road{number}.png", **box)
        (folder / f"road_signs/annotations/road{number}.xml").write_text(text)
    rows = ["frame_id,steering_angle,public"]
    for number in range(DRIVE_FRAMES):
        frame, _, left = block(number)
        save(folder / f"udacity_steering/center/{10**18 + number}.png", frame)
        rows.append(f"{10**18 + number},{left / 20 - 1:.2f},0")
    (folder / "udacity_steering/CH2_final_evaluation.csv").write_text("\n".join(rows))
    (folder / "model.toml").write_text(MODEL)
    return [f"data={folder}", f"model={folder / 'model.toml'}"]
