"""Logistic, Poisson and ordinal regression as two sets of lecture notes present them.

The first two follow Guangliang Chen, Generalized Linear Models (Math 261A, San José State
University), whose R script holds the eleven points. The other data are simulated.

python examples/lecture_notes.py
"""

import numpy as np

import glmjax as gj


def logistic():
    x = [162, 165, 166, 170, 171, 168, 171, 175, 176, 182, 185]
    y = [0, 0, 0, 0, 0, 1, 1, 1, 1, 1, 1]
    fit = gj.glm(x, y, family="binomial")
    print("P(y = 1) at 168, 170 and 173:", fit.predict([168, 170, 173]).round(4))
    return fit


def poisson(rng):
    """log λ = 1 - 3x."""
    x = rng.uniform(-1, 1, 200)
    return gj.glm(x, rng.poisson(np.exp(1 - 3 * x)), family="poisson")


def ordinal(rng):
    """A disease that is absent, mild, strong or terminal: P(Y ≥ j) = expit(αⱼ + 0.08 age)."""
    age = rng.uniform(20, 80, 200)
    severity = 0.08 * age + rng.logistic(size=200)
    fit = gj.glm({"age": age}, np.digitize(severity, [3, 4.5, 6]), family="ordinal")
    print("The four states at age 50:", fit.predict({"age": [50]})[0].round(2))
    return fit


def main():
    rng = np.random.default_rng(0)
    fits = {"logistic": logistic(), "poisson": poisson(rng), "ordinal": ordinal(rng)}
    for fit in fits.values():
        print(f"\n{fit.summary()}")
    return fits


if __name__ == "__main__":
    main()
