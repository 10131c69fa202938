"""The model and the control step as C."""
