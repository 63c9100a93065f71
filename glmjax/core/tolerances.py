"""What the engine takes for zero, for equal and for singular. A step's own tuning is beside it."""

# As a lower bound, this stands for an open one: above zero, and never on the bound.
POSITIVE = 1e-300

# Added to a unit diagonal, about 50 roundings: it keeps a singular system solvable.
JITTER = 1e-14

# The roundings that one term of a loss gathers on its way, through a link and a logarithm.
ROUNDINGS = 4

# The Newton decrement, in rounding errors of the loss, at which a run is at rest. The decrement is
# twice the drop that is left, so no further step could show a gain.
AT_REST = 2.0

# The same for a run that no step moves, by the bytes of a float. Cancellation inside a user's
# function can make its rounding this much larger than the engine can see.
AT_REST_IF_STUCK = {8: 1e5, 4: 1e2}

# Two losses within this many rounding errors of each other are equal.
EQUAL = 1e3

# A change of the loss by more rounding errors than this is a real one.
DISTINCT = 1e4

# Variance inflation that costs a float64 covariance half its digits, and that leaves it none to
# speak of.
ILL_CONDITIONED = 1e7
SINGULAR = 1e12

# On the way from a constant mean to infinity, a coefficient's variance grows by far more than this.
FADED = 1e3
