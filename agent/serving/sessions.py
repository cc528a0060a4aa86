"""onnxruntime's sessions, as a car's software needs them: quiet, and on the provider that was asked for."""

import os
from collections.abc import Sequence

from fleetlink.errors import UserError

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # read when onnxruntime loads

import onnxruntime

CPU = "CPUExecutionProvider"
PROVIDERS = ("CUDAExecutionProvider", CPU)
"""Best first. Not TensorRT: it builds an engine, in the caller's thread, when a batch has a new size."""
# By default CUDA searches for each convolution's best algorithm at a new batch size, while the frame waits.
_PROVIDER_OPTIONS = {"CUDAExecutionProvider": {"cudnn_conv_algo_search": "HEURISTIC"}}


def installed(providers: Sequence[str]) -> tuple[str, ...]:
    available = onnxruntime.get_available_providers()
    if usable := tuple(name for name in providers if name in available):
        return usable
    raise UserError(f"this onnxruntime has none of {list(providers)}. It has: {', '.join(available)}.")


def open_session(graph: bytes | str, providers: Sequence[str], threads: int) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    options.log_severity_level = 3  # errors only
    chosen = [(name, _PROVIDER_OPTIONS.get(name, {})) for name in providers]
    session = onnxruntime.InferenceSession(graph, options, providers=chosen)
    session.disable_fallback()  # or a GPU's error would move inference to the CPU unnoticed
    return session
