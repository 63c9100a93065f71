"""Choose the stimuli of a psychometric experiment by gradient, to pin its curve down best.

python examples/choose_stimuli.py

`gj.solve` fits the responses that the expected curve would give. The determinant of its covariance
is then a differentiable function of the stimuli, and its minimum is the D-optimal design.
"""

import jax
import jax.numpy as jnp
import numpy as np
import optax

import glmjax as gj

EXPECTED = {"threshold": 0.0, "slope": 1.0}


def logit(stimulus, threshold, slope):
    return slope * (stimulus - threshold)


def uncertainty(stimuli):
    shares = jax.nn.sigmoid(logit(stimuli, **EXPECTED))
    fit = gj.solve(logit, stimuli, shares, EXPECTED, family="binomial", link="logit", weights=20)
    return jnp.linalg.slogdet(fit.cov)[1]


def main(n_steps=300):
    stimuli, optimizer = (
        jnp.linspace(-4, 4, 8),
        optax.adam(optax.cosine_decay_schedule(0.2, n_steps)),
    )
    state, measure = optimizer.init(stimuli), jax.jit(jax.value_and_grad(uncertainty))
    before = measure(stimuli)[0]
    for _ in range(n_steps):
        after, gradient = measure(stimuli)
        change, state = optimizer.update(gradient, state)
        stimuli = optax.apply_updates(stimuli, change)
    print("Stimuli:", np.round(stimuli, 2))
    print(
        f"The confidence region has {np.exp((after - before) / 2):.0%} of the even design's area."
    )
    return stimuli


if __name__ == "__main__":
    main()
