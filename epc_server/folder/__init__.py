"""A fleet's folder: its settings, the operator's orders, its history and its status."""
