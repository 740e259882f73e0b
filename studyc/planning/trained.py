"""The steps of a linear or tensor-product probe."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from typing import Any

from studyc.methods.trained.readout import Design
from studyc.methods.trained.rule import TrainingRule
from studyc.planning.feeds import Feeds
from studyc.planning.plan import Labels
from studyc.planning.sources import Place
from studyc.spec.probes import LinearProbe, TprProbe, TrainedProbe
from studyc.spec.study import counterpart
from studyc.steps.exports import Export
from studyc.steps.trained.analyses import Compare, Embeddings
from studyc.steps.trained.scoring import Score
from studyc.steps.trained.training import Train
from studyc.tasks.targets import Structure


@dataclass(frozen=True)
class Trained:
    """A probe on one concept at one place. Its layer and its widths are still open."""

    name: str
    probe: TrainedProbe
    place: Place
    concept: str
    feeds: Feeds

    @property
    def structure(self) -> Structure:
        return self.feeds.structure(self.place.task, self.concept, self.probe.takes_bins)

    def sweep(self) -> list[dict[str, int]]:
        """The widths at each point, by the names of their columns."""
        probe, structure = self.probe, self.structure
        if isinstance(probe, LinearProbe):
            return [{}]
        axes = {"role_dim": probe.role_dim or (len(structure.roles),)}
        if probe.row_dim:
            axes = {"row_dim": probe.row_dim, "column_dim": probe.column_dim}
        axes["filler_dim"] = probe.filler_dim or (max(1, len(structure.fillers) - 1),)
        return [dict(zip(axes, point, strict=True)) for point in product(*axes.values())]

    def about(self, layer: int, widths: dict[str, int]) -> Labels:
        cell = {"layer": layer, "setting": "raw", "probe": self.name, "concept": self.concept}
        return {**self.place.labels, **cell, **named(widths)}

    def train(self, layer: int, widths: dict[str, int], *, shuffled: bool = False) -> Train:
        sources, source = (
            self.feeds.sources,
            (self.place, layer, self.concept, self.probe.takes_bins),
        )
        options = {
            "feed": self.feeds.feed(*source, "train"),
            "validation": self.feeds.feed(*source, "validation"),
            "layer": layer,
            "design": self._design(widths),
            "shuffled": shuffled,
            "rule": sources.study.thresholds_of(self.place.task).rule(TrainingRule),
            "seed": sources.study.seed,
            "size": sources.size(self.place),
        }
        about = {**self.about(layer, widths), **({"labels": "shuffled"} if shuffled else {})}
        return sources.draft.add(Train, about, options.copy)

    def _design(self, widths: dict[str, int]) -> Design:
        probe, structure = self.probe, self.structure
        roles, fillers = len(structure.roles), len(structure.fillers)
        if self.probe.takes_bins:
            return Design("mean_difference", roles, fillers, bias=True)
        rows, columns = structure.grid or (1, roles)
        items = {"role_dim": roles, "row_dim": rows, "column_dim": columns, "filler_dim": fillers}
        in_games = self.place.task in self.feeds.sources.games
        return Design(
            "descent" if fillers else "ridge",
            roles,
            max(1, fillers),
            bias=roles == 1 if probe.bias is None else probe.bias,
            standardize=not in_games if probe.standardize is None else probe.standardize,
            embeddings={k.removesuffix("_dim"): (items[k], dim) for k, dim in widths.items()},
        )


def named(widths: dict[str, int]) -> Labels:
    return {"widths": " × ".join(map(str, widths.values()))} if widths else {}


def trained_of(name: str, probe: TrainedProbe, feeds: Feeds) -> Iterator[Trained]:
    study = feeds.sources.study
    for model, task in study.pairs_of(probe):
        for place, concept in product(
            feeds.sources.places(model, task), study.concepts_of(probe, task)
        ):
            yield Trained(name, probe, place, concept, feeds)


def plan_trained_probe(name: str, probe: TrainedProbe, feeds: Feeds) -> None:
    draft = feeds.sources.draft
    for trained in trained_of(name, probe, feeds):
        for layer in probe.among(trained.place.subject.layers):
            cell = draft.number("cells", "cell", trained.about(layer, {}))
            for widths in trained.sweep():
                row = {"cell": cell, "type": probe.type, **widths}
                _plan_point(
                    trained, layer, widths, draft.number("trained_probes", "trained_probe", row)
                )


def _plan_point(trained: Trained, layer: int, widths: dict[str, int], number: int) -> None:
    probe, feeds, structure = trained.probe, trained.feeds, trained.structure
    draft, study = feeds.sources.draft, feeds.sources.study
    train, about = trained.train(layer, widths), trained.about(layer, widths)
    labels, shared = {"trained_probe": number}, {"probe": train, "structure": structure}
    draft.publish(train, labels)
    draft.exports.append(Export((train,), structure.axes))

    for place in _tested_at(trained):
        transfer = place.task != trained.place.task
        options: dict[str, Any] = {
            "feed": feeds.feed(
                place, layer, trained.concept, probe.takes_bins, "test", trained.place
            ),
            "layer": layer,
            "control": trained.train(layer, widths, shuffled=True) if probe.control else None,
            "tested": feeds.structure(place.task, trained.concept, probe.takes_bins),
            "svd_ranks": probe.svd_ranks if isinstance(probe, LinearProbe) else (),
            "predictions": probe.predictions,
            "caveat": None if transfer else feeds.caveat(place.task, trained.concept),
        }
        tested = {**about, "test_task": place.task} if transfer else about
        score = draft.add(Score, tested, (shared | options).copy)
        draft.publish(score, labels | {"test_task": place.task})

    if not isinstance(probe, TprProbe):
        return
    neighbours = {"isomap_neighbours": study.thresholds_of(trained.place.task).isomap_neighbours}
    draft.publish(draft.add(Embeddings, about, (shared | neighbours).copy), labels)
    if probe.compare_to is not None:
        # The linear probe is trained here too if it does not list this cell itself.
        linear = study.probes[probe.compare_to]
        assert isinstance(linear, LinearProbe)
        beside = Trained(probe.compare_to, linear, trained.place, trained.concept, feeds)
        compared = shared | {"linear": beside.train(layer, {})}
        draft.publish(draft.add(Compare, about, compared.copy), labels)


def _tested_at(trained: Trained) -> Iterator[Place]:
    own, sources = trained.place, trained.feeds.sources
    yield own
    for task in trained.probe.test_on:
        if task != own.task and trained.concept in sources.study.tasks[task].concepts:
            places = [
                p for p in sources.places(own.subject.model, task) if p.subject == own.subject
            ]
            prompt = counterpart(own.prompt, {place.prompt for place in places})
            read_at = counterpart(own.read_at, {place.read_at for place in places})
            yield from (p for p in places if (p.prompt, p.read_at) == (prompt, read_at))
