"""From readings to an estimate of the state."""
