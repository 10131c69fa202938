"""What may be promised of a fitted formula."""
