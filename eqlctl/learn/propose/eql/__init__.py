"""The equation learner with division (Sahoo, Lampert and Martius, ICML 2018)."""
