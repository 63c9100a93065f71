"""Checks and names the user's input, and makes one plain description of a batch of fits."""
