"""Names for the top level."""
