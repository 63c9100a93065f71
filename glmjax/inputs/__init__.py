"""Labelled, binned and categorical input, checked and aligned."""
