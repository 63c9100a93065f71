"""The engine in pure JAX: likelihood, objectives, steps, the loop and the check of its end."""
