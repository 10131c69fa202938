"""Where candidate terms and units come from."""
