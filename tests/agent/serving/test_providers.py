import onnxruntime
import pytest

from agent import Predictor
from tests.support.own_unit import make_unit

TENSORRT, CUDA, CPU = (f"{name}ExecutionProvider" for name in ("Tensorrt", "CUDA", "CPU"))


@pytest.fixture
def asked_of_a_jetson(monkeypatch):
    """The providers of each session, with an onnxruntime that claims a GPU and runs on the CPU."""
    asked = []

    class Session(onnxruntime.InferenceSession):
        def __init__(self, model, options, providers):
            asked.append(providers)
            super().__init__(model, options, [CPU])

    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: [TENSORRT, CUDA, CPU])
    monkeypatch.setattr(onnxruntime, "InferenceSession", Session)
    return asked


def test_tensorrt_is_used_only_when_named_and_cuda_never_searches_for_algorithms(asked_of_a_jetson, tmp_path):
    unit, cuda = make_unit(tmp_path), (CUDA, {"cudnn_conv_algo_search": "HEURISTIC"})
    Predictor(unit.path, "bars").close()
    Predictor(unit.path, "bars", providers=[TENSORRT, CUDA]).close()
    assert asked_of_a_jetson == [[cuda, (CPU, {})], [(TENSORRT, {}), cuda]]
