"""The running EPC: it drives the core with a real broker, clock and store."""
