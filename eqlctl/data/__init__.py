"""Trials: what they hold, and how they are collected and stored."""
