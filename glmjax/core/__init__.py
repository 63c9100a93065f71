"""The engine, in pure JAX. docs/architecture.md walks through its files in this order:

likelihood, predictor, derivatives, objectives, blocked, matrix_free, penalty; tolerances, linalg,
tables, direction, loop, bounds; newton, subsampled, first_order; check, implicit.

Several fits advance side by side, each in a *lane*. Outside the objectives, lanes are on the last
axis, where the processor works on several at once: a vector is (parameters, lanes) and a matrix
(parameters, parameters, lanes).
"""
