"""What the installer is given, made without a network."""

import ensurepip
import hashlib
import platform
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

SOURCE = Path(__file__).parents[2]
DEPLOY = SOURCE / "deploy"


def run(*command, **options):
    return subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)


def model_wheel(folder, version, requires="onnxruntime", files=None):
    path, info = folder / f"my_model-{version}-py3-none-any.whl", f"my_model-{version}.dist-info"
    with zipfile.ZipFile(path, "w") as wheel:
        wheel.writestr("my_model.py", f"print({version!r})")
        for name, text in (files or {}).items():
            wheel.writestr(name, text)
        wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr(
            f"{info}/METADATA",
            f"Metadata-Version: 2.1\nName: my_model\nVersion: {version}\nRequires-Dist: {requires}\n",
        )
        wheel.writestr(f"{info}/RECORD", "")
    return path


def small_bundle(bundle):
    """As bundle.sh makes it, but with no wheel that the board already has."""
    shutil.copytree(DEPLOY, bundle)
    build = run(
        sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", bundle / "wheels", cwd=SOURCE
    )
    assert build.returncode == 0, build.stderr
    shutil.copy(
        next(Path(ensurepip.__file__).parent.glob("_bundled/pip-*.whl"), None) or debian_pip(),
        bundle / "wheels",
    )
    (bundle / "TARGET").write_text(f"{platform.machine()} Python 3.{sys.version_info.minor}\n")
    sums = (
        f"{hashlib.sha256(w.read_bytes()).hexdigest()}  wheels/{w.name}\n" for w in bundle.glob("wheels/*")
    )
    (bundle / "SHA256SUMS").write_text("".join(sums))


def debian_pip():
    return next(Path("/usr/share/python-wheels").glob("pip-*.whl"))
