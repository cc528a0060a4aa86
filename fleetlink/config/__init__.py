"""What people write: settings and model files, as typed data."""
