"""The car's own software for the model `drive`: road, signs and steering from each frame, in one call.

    python drive_loop.py FOLDER

FOLDER stands in for the camera. Its images may have any size.
"""

import argparse
from pathlib import Path

from agent import Predictor
from agent.samples import read_frames

LEAST_SCORE = 0.3


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--home", default="/var/lib/vehicle-agent")
    args = parser.parse_args()
    if not args.folder.is_dir():
        parser.error(f"{args.folder} is not a folder")

    with Predictor(args.home, ["road", "signs", "steering"]) as predictor:
        for name, frame in read_frames(args.folder):
            answers, classes = predictor.predict([frame]), predictor.classes
            [mask], [boxes], [[angle]] = answers["road"], answers["signs"], answers["steering"]
            road = (mask == classes["road"].index("Road")).mean()
            signs = [classes["signs"][int(label)] for *_, score, label in boxes if score >= LEAST_SCORE]
            print(f"{name}: {road:.0%} road, steering {angle:+.3f} rad, signs: {', '.join(signs) or 'none'}")


if __name__ == "__main__":
    main()
