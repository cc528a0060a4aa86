"""ONNX's own protobuf classes without the rest of its package, which would cost the trainer 10 MiB."""

import runpy
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

__all__ = ["ModelProto"]

if TYPE_CHECKING:
    from onnx import ModelProto
else:
    ModelProto = runpy.run_path(str(Path(find_spec("onnx").origin).with_name("onnx_ml_pb2.py")))["ModelProto"]
