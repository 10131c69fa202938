"""The LSTM symbolic regressor: one decoder writes expressions of one variable, another writes terms."""
