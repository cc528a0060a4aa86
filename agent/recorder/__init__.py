"""Makes samples from the camera and the CAN bus while the car drives, in a child of the daemon."""
