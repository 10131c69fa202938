"""What the data says before any equation is fitted."""
