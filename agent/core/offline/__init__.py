"""Learning while the EPC is out of reach."""
