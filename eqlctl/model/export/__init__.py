"""A model for other tools."""
