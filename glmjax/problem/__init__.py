"""A batch of fits as plain data."""
