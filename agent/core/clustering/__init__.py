"""Who is nearby, and who is head."""
