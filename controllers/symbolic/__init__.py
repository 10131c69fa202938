"""Building blocks for CasADi functions."""
