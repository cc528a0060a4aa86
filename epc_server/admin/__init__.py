"""What the operator's commands do: found a fleet, enrol cars, change the model, start a trial."""
