import subprocess
import sys


def test_the_daemon_loads_none_of_the_heavy_libraries():
    code = """
import sys, agent.cli, agent.commands.start, agent.runtime.daemon, agent.settings
print(sorted({"torch", "onnx", "onnxruntime", "opacus"} & set(sys.modules)))
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[]\n"
