"""Controllers that run on a `Model`."""
