"""What happened in a flight, and where the vehicle differed from its model."""
