"""The defaults of a unit's settings against which `epc-server init` checks a model's size."""

DAILY_MB = 100.0
PATIENCE_S = 10.0
