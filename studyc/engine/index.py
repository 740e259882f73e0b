"""Which steps are cached. A key is known only once the step's inputs are."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache

from studyc.core.plan import Plan
from studyc.core.steps import Artifact, Step, vanished
from studyc.engine.cache import Cache
from studyc.engine.keys import Recipe, differences, key_of, recipe_of
from studyc.errors import listing


@dataclass(frozen=True)
class Status:
    step: Step
    cached: bool | None
    """None while its inputs are unknown."""
    why: str | None


class CacheIndex:
    def __init__(self, cache: Cache) -> None:
        self.cache = cache
        self.keys: dict[Step, str] = {}
        self.digests: dict[Step, str] = {}
        self._recipes: dict[Step, Recipe] = {}
        self._read = lru_cache(maxsize=256)(cache.read)

    def is_cached(self, step: Step) -> bool | None:
        if step not in self.keys:
            if not all(source in self.digests for source in step.inputs):
                return None
            self._recipes[step] = recipe_of(step, self.digests.__getitem__)
            self.keys[step] = key_of(self._recipes[step])
        if step not in self.digests and (digest := self.cache.digest(self.keys[step])):
            self.digests[step] = digest
        return step in self.digests

    def trace(self, step: Step) -> bool:
        """`is_cached`, for a step whose inputs another process has computed."""
        for source in step.inputs:
            if source not in self.digests and not self.trace(source):
                raise vanished(f"the result of `{source.name}`")
        return bool(self.is_cached(step))

    def read(self, step: Step) -> Artifact:
        return self._read(self.keys[step])

    def write(self, step: Step, artifact: Artifact) -> None:
        self.digests[step] = self.cache.write(self.keys[step], artifact, step.name)

    def save_recipes(self) -> None:
        self.cache.write_recipes({step.name: self._recipes[step] for step in self.digests})

    def explain(self, plan: Plan, unreachable: set[str]) -> Iterator[Status]:
        """Each step's status, before anything runs. `unreachable` names models."""
        previous = self.cache.read_recipes()
        for step in plan.steps:
            if step.about.get("model") in unreachable:
                yield Status(step, None, "the model cannot be reached")
            elif (cached := self.is_cached(step)) is None:
                waiting = [source for source in step.inputs if source not in self.digests][-1]
                yield Status(step, None, f"waits for {waiting.kind}")
            elif cached or step.name not in previous:
                yield Status(step, cached, None if cached else "new")
            else:
                changed = dict.fromkeys(differences(previous[step.name], self._recipes[step]))
                yield Status(step, False, f"changed: {listing(changed)}" if changed else "missing")
