"""Figures in matplotlib. Each takes axes and returns them, and changes no global setting."""
