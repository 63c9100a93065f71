"""Whatever `jax.grad` can differentiate, made fit for the engine.

The engine maps a function over members, differentiates it twice in forward mode or once in reverse,
and tries it at wild points. `operations` replaces the steps that cannot stand that, and `jacobians`
supplies the derivatives that are still lacking. An ordinary function passes through neither.
"""

from .jacobians import Mended, is_ordinary, mended

__all__ = ["Mended", "is_ordinary", "mended"]
