"""Intake workers on a Dask cluster: one worker's actor, and the crew of them that the EPC directs."""
