"""Equations of motion: evaluation, printing, scoring and storage."""
