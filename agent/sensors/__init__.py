"""What a unit reads from the car."""
