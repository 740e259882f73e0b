"""Divides each subspace that an intervention goes through, for the audit to try each part alone."""

from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import NDArray

from studyc.core.arrays import Floats, random_basis, random_stream
from studyc.core.featurizers import Featurizer, Subspace
from studyc.core.resuming import chunks
from studyc.core.sites import Site
from studyc.core.steps import Artifact, Context, Cost, Inputs, ModelStep, Row, Step
from studyc.core.work import DataSizes, Work
from studyc.models.encoded import Choices
from studyc.steps.editors import Fitted
from studyc.steps.tokenize import Tokenize

from ..methods.audit import NaturalRange, by_differing, by_reading
from ..operators import Places
from .pairs import FROM_A_PROMPT, NATURAL
from .setup import Setup

if TYPE_CHECKING:
    from torch import Tensor

WHOLE, SPAN = "whole site", "orthogonal span"
PARTS = {"read": ("read part", "ignored part"), "differing": ("differing part", "constant part")}
_MOST_SPOTS = 512


def put_in(featurizer: Featurizer | None, before: "Tensor", new: "Tensor | None") -> "Tensor":
    """What an activation becomes when it takes another's features, or zeros."""
    if featurizer is None:
        return before * 0 if new is None else new
    features = 0 if new is None else featurizer.features(new)
    changed: Tensor = featurizer.with_features(before, features)
    return changed


class Dissect(ModelStep):
    """Its artifact has a basis under `{site} {part}`, and a row of `_sites` for each site."""

    kind = "dissect"
    batched_over = ("layer",)

    setup: Setup
    sites: tuple[Site, ...]
    probes: tuple[Fitted, ...]
    stored: tuple[Step, ...]
    """Has the means, or share by share the activations of another model."""
    differing_share: float

    @classmethod
    def run(cls, steps: Sequence[Self], context: Context) -> Iterator[tuple[Step, Artifact]]:
        first = steps[0]
        setup = steps[0].setup
        pairs = context.read(setup.pairs)
        order = random_stream(setup.seed, "audit").permutation(len(pairs.arrays["spots"]))
        drawn = np.sort(order[:_MOST_SPOTS])
        spots = pairs.arrays["spots"][drawn]
        if pairs.reason or not len(spots):
            yield from ((step, Artifact(tables={"_sites": []})) for step in steps)
            return
        extents = first.weights.checkpoint.extents
        widths = [sum(extents[site.part].width for site in step.sites) for step in steps]
        examples, sources = (pairs.arrays[name][spots[:, 0]] for name in ("examples", "sources"))
        places = Places(setup.prompts.bases.examples(context), examples, spots[:, 2], setup.seed)
        stored_rows = spots[:, 4] if setup.replacement == "mean" else drawn
        for group in chunks(range(len(steps)), lambda index: len(spots) * widths[index]):
            sites = {site for index in group for site in steps[index].sites}
            before = first._read(setup.prompts.bases, examples, spots[:, 2:4], sites, context)
            after = {}
            if setup.replacement in FROM_A_PROMPT:
                after = first._read(setup.prompts.sources, sources, spots[:, 4:], sites, context)
            for step in (steps[index] for index in group):
                after |= step._not_from_a_prompt(before, places, stored_rows, context)
                yield step, step._dissected(before, after, context)

    def work(self, sizes: DataSizes) -> Work:
        tokens = (
            2
            * _MOST_SPOTS
            * min(1, sizes.examples / _MOST_SPOTS / 5)
            * len(sizes.sample(self.setup.prompts.sources)[0].prompt)
        )
        return Work(seconds=0.1 * len(self.sites), shared=Work(tokens * sizes.n_layers))

    def cost(self, examples: int, width: int) -> Cost:
        return Cost(disk_at_most=200 * width * len(self.sites), memory={"sweep": 400_000_000})

    def _read(
        self,
        tokens: Tokenize,
        indices: NDArray[Any],
        ends: NDArray[Any],
        sites: set[Site],
        context: Context,
    ) -> dict[Site, "Tensor"]:
        from studyc.models.measures import Measurement
        from studyc.models.runner import observe

        examples = tokens.examples(context)
        questions = Measurement([examples[i] for i in indices], [Choices()] * len(indices), ())
        spans = [[range(start, stop)] for start, stop in ends.tolist()]
        read = observe(context.model(self.weights), questions, sites, spans).activations
        return {site: x.cpu() for site, x in read.items()}

    def _not_from_a_prompt(
        self, before: Mapping[Site, "Tensor"], places: Places, rows: NDArray[Any], context: Context
    ) -> dict[Site, "Tensor"]:
        """The new values that are stored, or that an operator computes. Zero has none."""
        import torch

        if (operator := self.setup.operator) is not None:
            every = torch.arange(len(rows))
            return {site: places.hook(operator, site)(before[site], every) for site in self.sites}
        parts = [arrays for step in self.stored if (arrays := context.read(step).arrays)]
        return {
            site: torch.from_numpy(np.concatenate([part[str(site)] for part in parts])[rows])
            for site in (self.sites if parts else ())
        }

    def _dissected(
        self, before: Mapping[Site, "Tensor"], after: Mapping[Site, "Tensor"], context: Context
    ) -> Artifact:
        arrays: dict[str, Floats] = {}
        rows = []
        for site, probe in zip(self.sites, self.probes, strict=True):
            if not context.read(probe).reason:
                featurizer = probe.featurizer(context)
                bases, row = self._parts(site, featurizer, before[site], after.get(site), context)
                arrays |= {f"{site} {name}": basis for name, basis in bases.items()}
                rows.append({"site": str(site), **row})
        return Artifact(arrays, {"_sites": rows})

    def _parts(
        self, site: Site, featurizer: Featurizer, x: "Tensor", new: Any, context: Context
    ) -> tuple[dict[str, Floats], Row]:
        basis = featurizer.basis
        weights = context.model(self.weights).network.reader_of(site)
        before, whole, after, projected = (
            each.double().numpy()
            for each in (x, *(put_in(f, x, new) for f in (None, featurizer, Subspace(basis))))
        )
        divisions = {"differing": by_differing(basis, whole - before, self.differing_share)}
        if weights is not None:
            divisions["read"] = by_reading(basis, weights.double().numpy())
        bases = {SPAN: basis}
        row = dict[str, Any](rank=basis.shape[1])
        for name, each in divisions.items():
            bases |= dict(zip(PARTS[name], (each.inside, each.outside), strict=True))
            row[f"{name}_share"] = each.share

        is_natural = self.setup.replacement in NATURAL
        natural = np.vstack([before, whole]) if is_natural else before
        lengths = np.linalg.norm(whole - before, axis=1)
        moved = np.flatnonzero(lengths > 1e-4 * np.linalg.norm(before, axis=1))
        usual = NaturalRange(natural, random_stream(self.setup.seed, "range"))
        row["outside_share"] = usual.share_outside(moved, after[moved])
        row["is_orthogonal"] = np.linalg.norm(after - projected) <= 1e-3 * np.linalg.norm(lengths)
        return bases, row


class Audit(Inputs):
    """What is tried in place of a probe's own featurizer."""

    dissected: Dissect
    random_directions: int
    seed: int
    is_fixed: bool = False
    """Whether one subspace is used at every site. Then so is each random one."""

    @property
    def controls(self) -> list[str]:
        random = (f"random {number}" for number in range(self.random_directions))
        return [WHOLE, SPAN, *PARTS["read"], *PARTS["differing"], *random]

    def featurizers(
        self, sites: Sequence[Site], context: Context
    ) -> dict[str, dict[Site, Featurizer | None]]:
        """By control, for sites that change together. A control that adds nothing is left out."""
        dissected = context.read(self.dissected)
        rows = {row["site"]: row for row in dissected.tables["_sites"]}
        if any(str(site) not in rows for site in sites):
            return {}
        idle = [SPAN] * all(rows[str(site)]["is_orthogonal"] for site in sites)
        idle += PARTS["read"] * all("read_share" not in rows[str(site)] for site in sites)

        def featurizer(control: str, site: Site) -> Featurizer | None:
            if control == WHOLE:
                return None
            span = dissected.arrays[f"{site} {SPAN}"]
            if control.startswith("random"):
                rng = random_stream(self.seed, control, "everywhere" if self.is_fixed else site)
                return Subspace(random_basis(len(span), span.shape[1], rng))
            # Where the next weights read everything, the ignored part is empty.
            lacking = span[:, :0] if control == PARTS["read"][1] else span
            return Subspace(dissected.arrays.get(f"{site} {control}", lacking))

        wanted = (control for control in self.controls if control not in idle)
        return {control: {site: featurizer(control, site) for site in sites} for control in wanted}
