"""`fetch-data --model drive`, from a local server with archives that are laid out as the repositories are."""

import hashlib
import io
import threading
import zipfile
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import numpy as np
import pytest
from click.testing import CliRunner
from PIL import Image

from agent.samples import read_labelled
from fleetlearn.model_file import load_model
from hw_tests.cli import main
from hw_tests.datasets import driving_sources
from hw_tests.datasets.driving import STEERING_ANGLES, load_driving
from tests.hw_tests.streets import VOC
from tests.support import needs

ANGLES = b"frame_id,steering_angle,public\n1479425441182877835,-0.25,0\n"
BOX = {"width": 300, "height": 400, "left": 198, "top": 65, "right": 234, "bottom": 100}


def image(pixels, format="png"):
    file = io.BytesIO()
    Image.fromarray(np.uint8(pixels)).save(file, format)
    return file.getvalue()


def archives():
    mask = image(np.tile(np.repeat([3, 11], 240), (360, 1)))
    camvid = {f"CamVid/{split}annot/0001TP_006690.png": mask for split in ("train", "val", "test")}
    camvid |= {name.replace("annot", ""): image(np.full((360, 480, 3), 90)) for name in camvid}
    signs = {f"images/road{number}.png": image(np.full((400, 300, 4), 255)) for number in (156, 157)}
    signs |= {f"annotations/road{n}.xml": "\n" + VOC.format(name=f"road{n}.png", **BOX) for n in (156, 157)}
    frame = image(np.zeros((480, 640, 3)), "jpeg")
    drive = {f"Driving/testing/center/{name}.jpg": frame for name in ("1479425441182877835", "../../1")}
    return {"camvid": (camvid, 3), "road_signs": (signs, 1), "udacity_steering": (drive, 1)}


@pytest.fixture
def mirror(tmp_path, monkeypatch):
    (folder := tmp_path / "mirror").mkdir()
    (folder / STEERING_ANGLES).write_bytes(ANGLES)
    for name, (members, frames) in archives().items():
        archive, *others = (source := driving_sources.SOURCES[name]).files
        with zipfile.ZipFile(folder / archive.name, "w") as file:
            for member, content in members.items():
                file.writestr(f"repository-commit/{member}", content)
        files = (archive, *(each._replace(md5=hashlib.md5(ANGLES).hexdigest()) for each in others))
        monkeypatch.setitem(driving_sources.SOURCES, name, source._replace(files=files, frames=frames))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        url = f"http://127.0.0.1:{server.server_port}"
        words = ["fetch-data", str(tmp_path / "data"), "--model", "drive", "--mirror", url]
        yield folder, partial(CliRunner().invoke, main, words)
        server.shutdown()


def test_the_result_is_what_streets_reads_and_the_licences_are_shown(mirror, tmp_path):
    (folder, fetch), data, tasks = mirror, tmp_path / "data", load_model("drive", 0).tasks
    result = fetch()
    assert result.exit_code == 0, result.output
    assert all(licence in result.output for licence in ("NON-COMMERCIAL", "CC0", "MIT"))
    assert sorted(path.name for path in data.iterdir() if path.name[0] != ".") == list(archives())
    assert np.unique(load_driving(data, "road", tasks["road"]).test.y).tolist() == [3, 255]
    assert [path.name for path in (data / "road_signs/images").iterdir()] == ["road157.jpg"]
    assert "<xmin>119</xmin><ymin>39</ymin>" in (data / "road_signs/annotations/road157.xml").read_text()
    box = read_labelled(data / "road_signs", tasks["signs"]).y[0, 0, :4]
    assert box == pytest.approx([198 / 300, 65 / 400, 234 / 300, 100 / 400], abs=0.01)
    assert load_driving(data, "steering", tasks["steering"]).train.y.tolist() == [[-0.25]]
    for file in folder.iterdir():
        file.unlink()
    assert fetch().output.count("is already there") == 3


def test_a_broken_or_incomplete_archive_leaves_no_data_set(mirror, tmp_path):
    folder, fetch = mirror
    archive = folder / driving_sources.SOURCES["camvid"].files[0].name
    archive.write_bytes(archive.read_bytes()[:500])
    assert "not a whole zip file" in fetch().output
    zipfile.ZipFile(archive, "w").close()
    assert "it holds 0 frames, not 3" in fetch().output
    assert not (tmp_path / "data/camvid").exists()


def test_the_counts_and_the_checksum_are_those_of_the_real_data():
    for name, source in driving_sources.SOURCES.items():
        assert len(list(needs.data(name).glob("*/*.jpg"))) == source.frames
        for file in source.files[1:]:
            assert hashlib.md5((needs.data(name) / file.name).read_bytes()).hexdigest() == file.md5
