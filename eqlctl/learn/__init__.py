"""From trials or tables to sparse equations."""
