"""The benchmarks of a teacher and of the frames that are kept."""

import json

import numpy as np
import pytest
from click.testing import CliRunner
from PIL import Image

from agent import Predictor
from agent.teacher.settings import TeacherSettings
from agent.teacher.teacher import Teacher
from epc_server.cli import main as epc_server
from fleetlink.config.model_spec import ModelSpec
from fleetlink.errors import UserError
from hw_tests.benchmarks.teacher import in_tiles
from hw_tests.cli import main
from hw_tests.learning.data import deal
from hw_tests.scenario.keys import Scenario, TaskFiles
from tests.agent.samples.frames import THINGS, frame, labelled
from tests.agent.teacher.made_up import one_car
from tests.support import blocks


def test_an_object_in_two_tiles_is_found_once_at_its_place_in_the_frame():
    def lit(tiles):
        columns = [np.flatnonzero(tile[0, :, 0]) for tile in tiles]
        return [
            np.float32([[at[0], 0, at[-1] + 1, 30, 0.9, 0]] if len(at) else []).reshape(-1, 6)
            for at in columns
        ]

    wide = np.zeros((30, 100, 3), np.uint8)
    wide[:, 35:45] = 255
    np.testing.assert_allclose(in_tiles(lit, wide, 4 / 3), [[0.35, 0, 0.45, 1, 0.9, 0]])


def test_the_bench_does_not_test_on_model_labelled_samples(tmp_path):
    x, y, _ = labelled(THINGS, 40)
    np.savez(file := str(tmp_path / "taught.npz"), x=x, y=y, model_labelled=np.arange(40) == 3)
    model = ModelSpec(name="one", tasks={"things": THINGS})
    for files in (TaskFiles(file), TaskFiles(file, file)):
        with pytest.raises(UserError, match="model-labelled"):
            deal(Scenario(vehicles=2, model="one.toml", tasks={"things": files}), model)


@pytest.mark.long
def test_vans_count_for_nothing_and_the_fleets_export_can_teach(tmp_path):
    with blocks.fleet(tmp_path, '[tasks.cars]\nkind = "detection"\nclasses = ["car"]') as fleet:
        unit = fleet.add_car("car")
    kitti = tmp_path / "kitti/training"
    for folder in ("image_2", "label_2"):
        (kitti / folder).mkdir(parents=True)
    for number, (kind, box) in enumerate(
        [("Van", "25 10 75 20"), ("Car", "25 10 75 20"), ("Car", "0 0 9 9")]
    ):
        Image.fromarray(frame(number, 40, 100)).save(kitti / f"image_2/{number}.png")
        (kitti / f"label_2/{number}.txt").write_text(f"{kind} 0 0 0 {box} 1 1 1 1 1 1 1\n")

    def bench():
        words = ["bench", "teacher", "cars", "--kitti", kitti.parent, "--home", unit.path, "--json"]
        return json.loads(CliRunner().invoke(main, list(map(str, words)), catch_exceptions=False).stdout)

    unit.settings_file.write_text('[teacher.cars]\nmodel = "big.onnx"')
    one_car(big := unit.path / "big.onnx")
    assert bench()["teacher"]["ap50"] == pytest.approx(51 / 101)

    for task in ("cars", "ground"):
        words = ["export", str(fleet.fleet.path), "--task", task, "--out", str(big)]
        assert CliRunner().invoke(epc_server, words).exit_code == 0
        teacher = Teacher(task, unit.model().tasks[task], TeacherSettings("big.onnx"), unit.path)
        with Predictor(unit.path, task) as predictor:
            [served] = predictor.predict([x := frame(0, 32, 48)])
        if task == "ground":
            np.testing.assert_array_equal(teacher.target(x), served)
        else:
            assert len(found := teacher.boxes(x, 0)) and found[0, 4] >= served[:, 4].max(initial=0) - 1e-4
