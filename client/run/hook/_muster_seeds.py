"""Gives a standby's fork the random state of a cold start: fresh, unless an import chose a seed."""

import gc
import random
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

SHARED: "Any" = random._inst
TORCH_FIXED_SEED = 67280421310721  # The default of some releases.


class Seeds:
    """Watches `random` while it is entered."""

    def __init__(self) -> None:
        self._unseeded: set[Any] = set()
        self._numpy: list[Any] = []
        self._shared_was_seeded = False

    def __enter__(self) -> None:
        self._originals = seed, _ = random.Random.seed, random.seed
        self._shared_was_seeded = False

        def note_seed(generator: "Any", a: "Any" = None, version: int = 2) -> None:
            (self._unseeded.add if a is None else self._unseeded.discard)(generator)
            self._shared_was_seeded |= generator is SHARED and a is not None
            seed(generator, a, version)

        random.Random.seed = note_seed  # type: ignore[method-assign, assignment]
        random.seed = SHARED.seed

    def __exit__(self, *error: object) -> None:
        random.Random.seed, random.seed = self._originals  # type: ignore[method-assign]

    def chosen_state(self) -> "Any":
        """Returns the state of `random` if the last import seeded it, since a fork reseeds it."""
        return SHARED.getstate() if self._shared_was_seeded else None

    def find_generators(self) -> None:
        """Call it before gc.freeze(), which hides them."""
        base = getattr(sys.modules.get("numpy.random"), "BitGenerator", None)
        if base is not None:
            self._numpy += [each for each in gc.get_objects() if base in type(each).__mro__]

    def refresh(self) -> None:
        for generator in self._unseeded:
            generator.seed()
        # Only the system's entropy makes seeds of such sizes.
        for generator in self._numpy:
            entropy = getattr(generator._seed_seq, "entropy", None)
            if isinstance(entropy, int) and entropy >= 2**64:
                generator.state = type(generator)().state
        generator = getattr(sys.modules.get("torch"), "default_generator", None)
        if generator is not None and 2**32 <= generator.initial_seed() != TORCH_FIXED_SEED:
            generator.seed()
