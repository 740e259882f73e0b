"""Confines a change to some of the paths by which it reaches the logits.

Each path turns a trial's hooks into others, which put what travels along it into an ordinary pass.
"""

from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Protocol

import torch
from torch import Tensor

from studyc.core.sites import IN_THE_MLP, Site
from studyc.models.network import Network
from studyc.models.passes import Hook, Pass
from studyc.models.spans import Spans


class Path(Protocol):
    @property
    def receivers(self) -> Collection[Site]:
        """The sites that the hooks of `confined` change."""

    def needed(self, forward: Pass, senders: Collection[Site]) -> tuple[Collection[Site], Spans]:
        """What to read in the unchanged pass, for `confined`."""

    def confined(
        self, forward: Pass, hooks: list[Hook], unchanged: Mapping[Site, Tensor]
    ) -> list[Hook]: ...


@dataclass(frozen=True)
class Direct:
    """What the change adds to the residual stream reaches the logits, and no attention or MLP."""

    network: Network

    @property
    def receivers(self) -> Collection[Site]:
        return (self.network.last_site,)

    def needed(self, forward: Pass, senders: Collection[Site]) -> tuple[Collection[Site], Spans]:
        return set(map(_outlet, senders)), Spans(forward.scored)

    def confined(
        self, forward: Pass, hooks: list[Hook], unchanged: Mapping[Site, Tensor]
    ) -> list[Hook]:
        by_outlet: dict[Site, list[Hook]] = defaultdict(list)
        for hook in hooks:
            by_outlet[_outlet(hook.site)].append(hook)
        scored = Spans(forward.scored)
        shifts = []
        for outlet, feeding in by_outlet.items():
            with forward.changing(feeding), forward.reading([outlet], scored) as read:
                forward.run_to(outlet.layer)
            shifts.append(read[outlet] - unchanged[outlet])
        shift = torch.stack(shifts).sum(0)
        return [Hook(self.network.last_site, scored, lambda x: x + shift.to(x.device))]


@dataclass(frozen=True)
class Into:
    """Path patching (Wang et al. 2022, appendix B): no head passes the change on, but MLPs do."""

    receivers: Collection[Site]

    def needed(self, forward: Pass, senders: Collection[Site]) -> tuple[Collection[Site], Spans]:
        return self._between(senders), forward.everywhere

    def confined(
        self, forward: Pass, hooks: list[Hook], unchanged: Mapping[Site, Tensor]
    ) -> list[Hook]:
        senders = {hook.site for hook in hooks}
        reached = [site for site in self.receivers if any(each.feeds(site) for each in senders)]
        frozen = [_putting_in(site, unchanged[site], forward) for site in self._between(senders)]
        # A sender among the frozen heads is changed after it is frozen.
        with (
            forward.changing([*frozen, *hooks]),
            forward.reading(reached, forward.everywhere) as received,
        ):
            forward.run_to(max(site.layer for site in (*self.receivers, *senders)))
        return [_putting_in(site, received[site], forward) for site in reached]

    def _between(self, senders: Collection[Site]) -> list[Site]:
        layers = range(min(senders).layer + 1, max(self.receivers).layer + 1)
        return [Site(layer, "all_heads") for layer in layers]


def _outlet(site: Site) -> Site:
    """Where a change of this site joins the residual stream."""
    if site.part in ("residual", "embeddings"):
        return site
    return Site(site.layer, "mlp" if site.part in IN_THE_MLP else "attention")


def _putting_in(site: Site, activations: Tensor, forward: Pass) -> Hook:
    return Hook(site, forward.everywhere, partial(_beside, activations))


def _beside(activations: Tensor, replaced: Tensor) -> Tensor:
    return activations.to(replaced.device)
