"""A large model that labels a car's frames, so that the fleet's small one can learn from it."""
