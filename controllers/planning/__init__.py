"""From an estimate and a target to a plan."""
