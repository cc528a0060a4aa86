"""The EPC's part in masked updates: it adds what it cannot read, and has the keyholder open the sum."""
