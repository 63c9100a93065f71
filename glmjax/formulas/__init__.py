"""From a formula and a data frame to a design."""
