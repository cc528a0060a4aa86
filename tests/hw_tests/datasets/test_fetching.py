import gzip
import hashlib
import io
import struct
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import pytest
from click.testing import CliRunner

from hw_tests.cli import main
from hw_tests.datasets import fetching, load_folder
from tests.support import needs


def zipped(files):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    return content.getvalue()


def ppm(grey):
    return b"P6 41 29 255\n" + bytes([grey]) * (41 * 29 * 3)


IMAGES = gzip.compress(struct.pack(">4I", 0x803, 2, 28, 28) + bytes(2 * 784), mtime=0)
LABELS = gzip.compress(struct.pack(">2I", 0x801, 2) + b"\5\0", mtime=0)
TRAINING = {"00014/00002_00000": 3, "00000/00002_00000": 1, "00000/00002_00001": 2}
FILES = {
    **{name: IMAGES if "images" in name else LABELS for name in fetching.SOURCES["mnist"].md5},
    "GTSRB_Final_Training_Images.zip": zipped(
        {f"GTSRB/Final_Training/Images/{name}.ppm": ppm(grey) for name, grey in TRAINING.items()}
    ),
    "GTSRB_Final_Test_Images.zip": zipped({f"GTSRB/Final_Test/Images/0000{n}.ppm": ppm(n) for n in (0, 1)}),
    "GTSRB_Final_Test_GT.zip": zipped({"GT-final_test.csv": "Filename;ClassId\n00001.ppm;1\n00000.ppm;16\n"}),
}


@pytest.fixture
def server(monkeypatch):
    """Stands in for every official home, behind a first address that has lost its files."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            name = self.path.removeprefix("/data/")
            server.asked.append(name)
            if name not in server.files:
                return self.send_error(404)
            self.send_response(200)
            self.send_header("Content-Length", str(len(FILES[name])))
            self.end_headers()
            self.wfile.write(server.files[name])

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.files, server.asked, server.url = dict(FILES), [], f"http://127.0.0.1:{server.server_port}"
        urls = (f"{server.url}/gone/", f"{server.url}/data/")
        sources = {
            task: fetching.Download(urls, {name: hashlib.md5(FILES[name]).hexdigest() for name in source.md5})
            for task, source in fetching.SOURCES.items()
        }
        monkeypatch.setattr(fetching, "SOURCES", sources)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


def fetch_data(*words):
    return CliRunner().invoke(main, ["fetch-data", *map(str, words)])


def test_the_result_is_a_data_folder_and_a_second_run_downloads_nothing(server, tmp_path):
    assert fetch_data(tmp_path).exit_code == 0
    mnist, gtsrb = load_folder(tmp_path).values()
    assert mnist.test.y.tolist() == [5, 0]
    assert gtsrb.train.y.tolist() == [0, 0, 14] and gtsrb.test.y.tolist() == [16, 1]
    assert [np.unique(x).tolist() for x in gtsrb.train.x] == [[1], [2], [3]]
    assert np.load(tmp_path / "gtsrb/train.npz")["track"].tolist() == [2, 2, 14002]
    server.asked.clear()
    assert fetch_data(tmp_path).exit_code == 0 and server.asked == []


@pytest.mark.parametrize(
    ("served", "cause"), [(LABELS[::-1], "wrong checksum"), (LABELS[:9], "connection broke")]
)
def test_a_bad_download_leaves_no_file_and_the_next_run_carries_on(server, tmp_path, served, cause):
    server.files["train-labels-idx1-ubyte.gz"] = served
    result = fetch_data(tmp_path)
    assert result.exit_code == 1 and cause in result.output.splitlines()[-1]
    assert [file.name for file in (tmp_path / "mnist").iterdir()] == ["train-images-idx3-ubyte.gz"]
    server.files, server.asked = FILES, []
    assert fetch_data(tmp_path, "--only", "mnist", "--mirror", f"{server.url}/data").exit_code == 0
    assert server.asked == list(FILES)[1:4]


def test_the_mnist_checksums_are_those_of_the_real_files():
    for name, md5 in fetching.SOURCES["mnist"].md5.items():
        assert hashlib.md5(needs.data(f"mnist/{name}").read_bytes()).hexdigest() == md5


def test_real_signs_are_resized_like_the_data_behind_the_figures(tmp_path):
    native = needs.data("gtsrb/native_sample")
    files = {str(file.relative_to(native)): file.read_bytes() for file in native.rglob("*.ppm")}
    (tmp_path / "signs.zip").write_bytes(zipped(files))
    names, x = fetching._images(tmp_path / "signs.zip")
    known = dict(np.load(needs.data("gtsrb/train.npz")))
    for name, image in zip(names, x, strict=True):
        track = int(name.parent.name) * 1000 + int(name.stem[:5])
        [row] = np.flatnonzero((known["track"] == track) & (known["frame"] == int(name.stem[6:])))
        assert np.abs(image.astype(int) - known["x"][row]).max() <= 2
