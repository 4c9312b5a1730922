"""Hardware in the loop: the firmware flies a simulated vehicle over MAVLink."""
