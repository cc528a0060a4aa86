"""What the model `drive` costs: `vehicle-hil bench drive`."""
