"""Fault checks beside the filter, and what a controller sends once it has stopped."""
