"""Averaging rules, a file each. A rule object combines one part's contributions in one round."""

from epc_server.rules.mean import Mean
from epc_server.rules.median import Median
from epc_server.rules.paper import Paper
from epc_server.rules.rule import Rule
from epc_server.rules.trimmed_mean import TrimmedMean

__all__ = ["RULES", "Rule"]

RULES: dict[str, type[Rule]] = {"mean": Mean, "paper": Paper, "median": Median, "trimmed_mean": TrimmedMean}
