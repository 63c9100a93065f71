"""The format of a saved fit. `glmjax.loading` builds a `Fit` from it."""
