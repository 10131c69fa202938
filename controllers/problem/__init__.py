"""What the user asked for, checked against the model, and the scales that follow."""
