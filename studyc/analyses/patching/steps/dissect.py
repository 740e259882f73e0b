"""Divides each subspace that an intervention goes through, for the audit to try each part alone."""

from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import NDArray

from studyc.core.arrays import Floats, random_basis, random_stream
from studyc.core.featurizers import Featurizer, Subspace
from studyc.core.sites import Site
from studyc.core.steps import Artifact, Context, Cost, Inputs, ModelStep, Row, Step
from studyc.core.work import DataSizes, Work
from studyc.models.encoded import Choices
from studyc.steps.editors import Fitted
from studyc.steps.tokenize import Tokenize

from ..methods.audit import NaturalRange, by_differing, by_reading
from .chunks import chunks_within_budget
from .means import Average
from .pairs import WITHOUT_DONOR, Pairs, Prompted, Source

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

    pairs: Pairs
    prompted: Prompted
    source: Source
    sites: tuple[Site, ...]
    probes: tuple[Fitted, ...]
    average: Average | None
    differing_share: float
    seed: int

    @classmethod
    def run(cls, steps: Sequence[Self], context: Context) -> Iterator[tuple[Step, Artifact]]:
        first, pairs = steps[0], context.read(steps[0].pairs)
        spots = pairs.arrays["spots"]
        spots = spots[
            np.sort(random_stream(first.seed, "audit").permutation(len(spots))[:_MOST_SPOTS])
        ]
        if pairs.reason or not len(spots):
            yield from ((step, Artifact(tables={"_sites": []})) for step in steps)
            return
        extents = first.weights.checkpoint.extents
        widths = [sum(extents[site.part].width for site in step.sites) for step in steps]
        for some in chunks_within_budget(range(len(steps)), lambda i: len(spots) * widths[i]):
            sites = {site for index in some for site in steps[index].sites}
            own = pairs.arrays["examples"][spots[:, 0]], spots[:, 2:4]
            before, donated = first._read(first.prompted.recipients, *own, sites, context), None
            if first.source not in WITHOUT_DONOR:
                others = pairs.arrays["donors"][spots[:, 0]], spots[:, 4:]
                donated = first._read(first.prompted.donors, *others, sites, context)
            for step in (steps[index] for index in some):
                yield step, step._dissected(before, donated, spots[:, 4], context)

    def work(self, sizes: DataSizes) -> Work:
        tokens = (
            2
            * _MOST_SPOTS
            * min(1, sizes.examples / _MOST_SPOTS / 5)
            * len(sizes.sample(self.prompted.donors)[0].prompt)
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
        from studyc.models.measures import Questions
        from studyc.models.sweeps import observe

        examples = tokens.examples(context)
        questions = Questions([examples[i] for i in indices], [Choices((), ())] * len(indices), ())
        spans = [[range(start, stop)] for start, stop in ends.tolist()]
        found = observe(context.model(self.weights), questions, sites, spans).activations
        return {site: x.cpu() for site, x in found.items()}

    def _dissected(
        self,
        before: Mapping[Site, "Tensor"],
        donated: Mapping[Site, "Tensor"] | None,
        means: NDArray[Any],
        context: Context,
    ) -> Artifact:
        arrays, rows = dict[str, Floats](), []
        for site, probe in zip(self.sites, self.probes, strict=True):
            if context.read(probe).reason:
                continue
            x, new = before[site], None if donated is None else donated[site]
            if self.average is not None:
                new = x.new_tensor(context.read(self.average).arrays[str(site)][means])
            bases, row = self._parts(site, probe.featurizer(context), x, new, context)
            arrays |= {f"{site} {name}": basis for name, basis in bases.items()}
            rows.append({"site": str(site), **row})
        return Artifact(arrays, {"_sites": rows})

    def _parts(
        self, site: Site, featurizer: Featurizer, x: "Tensor", new: Any, context: Context
    ) -> tuple[dict[str, Floats], Row]:
        basis, weights = featurizer.basis, context.model(self.weights).network.reader_of(site)
        before, whole, after, projected = (
            each.double().numpy()
            for each in (x, *(put_in(f, x, new) for f in (None, featurizer, Subspace(basis))))
        )
        divisions = {"differing": by_differing(basis, whole - before, self.differing_share)}
        if weights is not None:
            divisions["read"] = by_reading(basis, weights.double().numpy())
        bases, row = {SPAN: basis}, dict[str, Any](rank=basis.shape[1])
        for name, each in divisions.items():
            bases |= dict(zip(PARTS[name], (each.inside, each.outside), strict=True))
            row[f"{name}_share"] = each.share

        is_natural = self.source not in WITHOUT_DONOR
        natural = np.vstack([before, whole]) if is_natural else before
        lengths = np.linalg.norm(whole - before, axis=1)
        moved = np.flatnonzero(lengths > 1e-4 * np.linalg.norm(before, axis=1))
        usual = NaturalRange(natural, random_stream(self.seed, "range"))
        row["outside_share"] = usual.share_outside(moved, after[moved])
        row["is_orthogonal"] = np.linalg.norm(after - projected) <= 1e-3 * np.linalg.norm(lengths)
        return bases, row


class Audit(Inputs):
    """What is tried in place of a probe's own featurizer."""

    dissected: Dissect
    random_directions: int
    seed: int

    @property
    def controls(self) -> list[str]:
        random = (f"random {number}" for number in range(self.random_directions))
        return [WHOLE, SPAN, *PARTS["read"], *PARTS["differing"], *random]

    def featurizers(
        self, sites: Sequence[Site], context: Context
    ) -> dict[str, dict[Site, Featurizer | None]]:
        """By control, for sites that change together. A control that adds nothing is left out."""
        found = context.read(self.dissected)
        rows = {row["site"]: row for row in found.tables["_sites"]}
        if any(str(site) not in rows for site in sites):
            return {}
        idle = [SPAN] * all(rows[str(site)]["is_orthogonal"] for site in sites)
        idle += PARTS["read"] * all("read_share" not in rows[str(site)] for site in sites)

        def featurizer(control: str, site: Site) -> Featurizer | None:
            if control == WHOLE:
                return None
            span = found.arrays[f"{site} {SPAN}"]
            if control.startswith("random"):
                rng = random_stream(self.seed, control, site)
                return Subspace(random_basis(len(span), span.shape[1], rng))
            # Where the next weights read everything, the ignored part is empty.
            lacking = span[:, :0] if control == PARTS["read"][1] else span
            return Subspace(found.arrays.get(f"{site} {control}", lacking))

        wanted = (control for control in self.controls if control not in idle)
        return {control: {site: featurizer(control, site) for site in sites} for control in wanted}
