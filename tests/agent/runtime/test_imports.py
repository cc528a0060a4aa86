import subprocess
import sys


def test_the_daemon_loads_none_of_the_heavy_libraries():
    code = """
import sys, agent.cli, agent.commands.start, agent.runtime.daemon, agent.settings
heavy = {"torch", "onnx", "onnxruntime", "opacus", "av", "can", "cantools", "rosbags"}
print(sorted(heavy & set(sys.modules)))
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[]\n"
