"""What a plugin's intervention does to activations, as data that enters a step's key."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from studyc.core.arrays import Floats32, Ints, random_stream
from studyc.core.featurizers import OnDevice
from studyc.core.sites import Site
from studyc.core.steps import Inputs
from studyc.models.encoded import Encoded

if TYPE_CHECKING:
    from torch import Tensor


class Operator(Inputs):
    """A function of activations. A subclass is a frozen dataclass, whose fields are its options.

    Examples
    --------
    >>> class Scale(Operator):
    ...     factor: float
    ...
    ...     def __call__(self, activations, hook):
    ...         return self.factor * activations
    """

    def __call__(self, activations: "Tensor", hook: "HookPoint") -> "Tensor":
        """Returns what the activations become. They are a copy, which it may change.

        Parameters
        ----------
        activations
            A float32 tensor (rows, width) on the model's device, with a row for each token that is
            changed. The rows are of several examples, in no particular order.
        hook
            Says which site, examples and tokens those are.
        """
        raise NotImplementedError


@dataclass(frozen=True, eq=False)
class HookPoint:
    """Where the activations that an `Operator` is given come from."""

    site: Site
    _places: "Places"
    _rows: "Tensor"

    @property
    def examples(self) -> Ints:
        """For each row, its example's index in the task, from 0."""
        return self._places.examples[self._rows.tolist()]

    @property
    def tokens(self) -> Ints:
        """For each row, its token's index in the prompt, from 0."""
        return self._places.tokens[self._rows.tolist()]

    @property
    def prompts(self) -> list[Encoded]:
        """For each row, its example's tokens."""
        return [self._places.prompts[example] for example in self.examples.tolist()]

    def randn_like(self, activations: "Tensor") -> "Tensor":
        """Standard normal noise, which the study's seed, the site, the example and the token fix.

        So it does not depend on how examples are batched, as `torch.randn_like` would.
        """
        noise = self._places.noise(self.site, activations.shape[1])
        picked: Tensor = noise.beside(activations)[self._rows]
        return picked


class Places:
    """The tokens that a sweep changes. A hook's rows number them."""

    def __init__(self, prompts: list[Encoded], examples: Ints, tokens: Ints, seed: int) -> None:
        self.prompts = prompts
        self.examples = examples
        self.tokens = tokens
        self._seed = seed
        self._noises: dict[Site, OnDevice] = {}

    def hook(self, operator: Operator, site: Site) -> Callable[["Tensor", "Tensor"], "Tensor"]:
        return lambda x, rows: operator(x.clone(), HookPoint(site, self, rows))

    def noise(self, site: Site, width: int) -> OnDevice:
        def draw(example: int, token: int) -> Floats32:
            rng = random_stream(self._seed, "noise", site, example, token)
            return rng.standard_normal(width, dtype=np.float32)

        if site not in self._noises:
            rows = map(draw, self.examples.tolist(), self.tokens.tolist())
            self._noises[site] = OnDevice(np.stack(list(rows)))
        return self._noises[site]
