from hw_tests.benchmarks.path_forecast import command

__all__ = ["command"]
