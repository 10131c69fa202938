"""Choosing the inputs of a trial, with no model of the machine."""
