"""Whole runs, from an env to a verdict, and grids of them."""
