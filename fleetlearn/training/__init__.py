"""One round of local training, and scoring."""
