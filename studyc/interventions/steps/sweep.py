"""Turns some pairs into the runner's targets and trials, and its outcome into their effects."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import compress
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from studyc.core.featurizers import Featurizer, OnDevice
from studyc.core.resuming import Totals
from studyc.core.sites import Site
from studyc.core.steps import Context
from studyc.models.encoded import Choices, Encoded
from studyc.models.generation import NO_TOKEN, UNCHANGED, generate
from studyc.models.gradients import estimate_effects
from studyc.models.hooks import HookFunction, HookTarget, Trial
from studyc.models.measures import Measurement, kl_divergence
from studyc.models.noise import TOKEN_MASK
from studyc.models.paths import Direct, Into, Path
from studyc.models.queries import LAYOUTS, Tokens, common_length
from studyc.models.runner import Measured, measure_effects, observe
from studyc.models.tokens import tokenizer_for
from studyc.spec.conversations import DAMAGE

from ..operators import Places
from .dissect import put_in
from .pairs import FROM_A_PROMPT, spots_in

if TYPE_CHECKING:
    from .replace import Replace

Results = Mapping["Replace", Totals]


class _Spot(NamedTuple):
    """Some tokens of the base prompt, and those of the source whose activation they take."""

    base: range
    source: range
    """A mean has its number for a start."""
    number: int
    """Among the spots of the share."""


class _Condition(NamedTuple):
    """A set of sites under one control, and where its effects go."""

    name: str
    featurizers: Mapping[Site, Featurizer | None]
    """For each site that changes. With None, all of it does."""
    step: "Replace"
    column: int


class Sweep:
    def __init__(self, steps: Sequence["Replace"], context: Context) -> None:
        self._first = steps[0]
        self._setup = steps[0].setup
        self._context = context
        pairs = context.read(self._setup.pairs)
        prompts = self._setup.prompts
        self._bases, self._sources = context.hold(
            self._setup,
            lambda: [each.examples(context) for each in (prompts.bases, prompts.sources)],
        )
        self._examples, self._source_of = pairs.arrays["examples"], pairs.arrays["sources"]
        self._positions = [row["position"] for row in pairs.tables["_positions"]]
        self._count = len(self._examples[slice(*self._first.share)])
        spots = spots_in(pairs, self._first.share)
        self._spots: dict[int, dict[int, list[_Spot]]] = defaultdict(lambda: defaultdict(list))
        for number, (pair, position, *ends) in enumerate(spots.tolist()):
            self._spots[pair][position].append(_Spot(range(*ends[:2]), range(*ends[2:]), number))
        self._places = self._examples[spots[:, 0]], spots[:, 2]
        self._conditions = [each for step in steps for each in self._conditions_of(step)]
        self._tasks = list(self._wanted())
        self.pairs = list(self._spots) if self._tasks and not pairs.reason else []
        self._stored = {
            site: OnDevice(context.read(step.stored).arrays[str(site)])
            for step in steps
            if step.stored and self.pairs
            for site in step.sites
        }

    def blank(self, step: "Replace") -> Totals:
        n_measures = len(self._setup.measures)
        n_columns = len(step.site_sets) * len(step.controls)
        shapes = dict.fromkeys(("baseline", "swapped"), (self._count, n_measures))
        effects = np.full((self._count, n_columns, len(self._positions), n_measures), np.nan, "f")
        arrays: dict[str, NDArray[Any]] = {
            name: np.full(shape, np.nan, dtype=np.float32) for name, shape in shapes.items()
        }
        if (scorers := self._setup.scorers) is not None:
            text = scorers.decoding.samples, scorers.decoding.tokens
            arrays["texts"] = np.full((*effects.shape[:3], *text), NO_TOKEN, np.int32)
            arrays["unchanged_texts"] = np.full((self._count, *text), NO_TOKEN, np.int32)
        return Totals(arrays, effects=effects, paths=np.zeros(len(LAYOUTS), dtype=bool))

    def numbers_held(self, pair: int) -> int:
        """For one pair: the source's activations, every trial's columns, and a gradient's own."""
        extents = self._first.weights.checkpoint.extents
        base = self._base(pair)
        sites = {site for condition in self._conditions for site in condition.featurizers}
        spots = {spot[:2] for position in self._spots[pair] for spot in self._live(pair, position)}
        tokens = len(spots) + 3 * len(base.prompt) * (self._first.method == "gradient")
        columns = len(base.candidates) + len(base.foils) // 2
        activations = tokens * sum(extents[site.part].width for site in sites)
        return activations + len(self._conditions) * len(self._positions) * columns

    def run(self, pairs: list[int], results: Results, share: float) -> None:
        """Writes the pairs' rows. `share` is how many steps of progress that makes."""
        for positions, conditions in self._tasks:
            if having := [pair for pair in pairs if not positions.isdisjoint(self._spots[pair])]:
                advance = partial(self._advance, share / len(self._tasks))
                self._run(having, positions, conditions, results, advance)

    def _run(
        self,
        pairs: list[int],
        positions: set[int],
        conditions: list[_Condition],
        results: Results,
        advance: Callable[[float], None],
    ) -> None:
        model = self._context.model(self._first.weights)
        measurement = self._measurement(pairs, self._base)
        targets, needed = self._targets(pairs, positions, measurement)
        sites = {site for condition in conditions for site in condition.featurizers}
        new_values, swapped = self._new_values(pairs, needed, sites, measurement)

        def hook(site: Site, featurizer: Featurizer | None, x: Tensor, rows: Tensor) -> Tensor:
            return put_in(featurizer, x, new_values[site](x, rows) if new_values else None)

        trials = [
            Trial({site: partial(hook, site, each) for site, each in condition.featurizers.items()})
            for condition in conditions
        ]
        if self._first.method == "gradient":
            measured = estimate_effects(model, measurement, targets, trials)
            advance(1)
        elif measurement.measures:
            path: Path | None = Direct(model.network) if self._setup.direct else None
            path = Into(self._setup.receivers) if self._setup.receivers else path
            options = {"path": path, "advance": advance}
            measured = measure_effects(model, measurement, targets, trials, **options)
        else:
            shape = len(trials), 1 + max(target.position for target in targets), len(pairs), 0
            measured = Measured(np.empty(shape[2:]), np.empty(shape), "plain")
        if self._setup.scorers is not None:
            among_all = self._setup.among_all
            measured = Measured(
                among_all(measured.baseline), among_all(measured.effects), measured.path
            )

        rows = np.array(pairs) - self._first.share[0]
        if self._setup.scorers is not None:
            firsts = {queries[0]: index for index, queries in enumerate(measurement.of_example)}
            asked = [
                replace(each, query=firsts[each.query]) for each in targets if each.query in firsts
            ]
            self._generate(
                pairs, asked, list(zip(conditions, trials, strict=True)), measured, results
            )
            swapped = self._with_sources_texts(pairs, swapped)
            advance(not measurement.measures)
        for position in positions:
            there = np.array([position in self._spots[pair] for pair in pairs])
            live = [index for index in np.flatnonzero(there) if self._live(pairs[index], position)]
            for condition, effects in zip(conditions, measured.effects, strict=True):
                table = results[condition.step]["effects"][:, condition.column, position]
                table[rows[there]] = 0 * measured.baseline[there]
                if live:
                    table[rows[live]] = effects[position, live]
        is_loss = np.char.startswith(self._setup.measures, "loss")
        for arrays in results.values():
            arrays["baseline"][rows], arrays["swapped"][rows] = measured.baseline, swapped
            arrays["swapped"][np.ix_(rows[self._scores_other_tokens(pairs)], is_loss)] = np.nan
            arrays["paths"][LAYOUTS.index(measured.path)] = True

    def _generate(
        self,
        pairs: list[int],
        targets: list[HookTarget],
        tried: list[tuple[_Condition, Trial]],
        measured: Measured,
        results: Results,
    ) -> None:
        """Fills in the measures of generated text. The targets' queries count through the pairs."""
        wanted = ~self._setup.is_of_logits
        conditions, trials = zip(*tried, strict=True)
        prompts = [self._base(pair).prompt for pair in pairs]
        for hooks_output in (False, True):
            due = [
                t
                for t in targets
                if (self._positions[t.position] in self._setup.hooks_output) == hooks_output
            ]
            if not due:
                continue
            texts, values = self._texts(pairs, prompts, due, [UNCHANGED, *trials], hooks_output)
            for target, (unchanged, *changed), (before, *after) in zip(
                due, texts, values, strict=True
            ):
                row = pairs[target.query] - self._first.share[0]
                measured.baseline[target.query, wanted] = before
                measured.effects[:, target.position, target.query, wanted] = after - before
                for condition, text in zip(conditions, changed, strict=True):
                    arrays = results[condition.step]
                    arrays["unchanged_texts"][row] = unchanged
                    arrays["texts"][row, condition.column, target.position] = text

    def _texts(
        self,
        pairs: list[int],
        prompts: list[Tokens],
        targets: list[HookTarget],
        trials: list[Trial],
        hooks_output: bool,
    ) -> tuple[NDArray[Any], NDArray[Any]]:
        """With their measures, each (targets, trials, ...)."""
        setup = self._setup
        assert setup.scorers is not None
        model = self._context.model(self._first.weights)
        tokenizer = tokenizer_for(self._first.weights.checkpoint)
        rows = self._context.read(setup.pairs).arrays["rows"][pairs].tolist()
        texts = generate(
            model,
            tokenizer,
            prompts,
            targets,
            trials,
            setup.scorers.decoding,
            examples=rows,
            hooks_output=hooks_output,
        )
        asked = [target.query for target in targets]
        measures = list(compress(setup.measures, ~setup.is_of_logits))
        examples = self._examples[pairs][asked]
        return texts, setup.scorers.measure(
            model, [prompts[i] for i in asked], examples, texts, measures
        )

    def _with_sources_texts(
        self, pairs: list[int], swapped: NDArray[Any] | float
    ) -> NDArray[Any] | float:
        """A patch's yardstick is what the model generates for the other prompt."""
        if isinstance(swapped, float) or self._setup.replacement == "model":
            return swapped
        prompts = [self._source(pair).prompt for pair in pairs]
        targets = [HookTarget(index, (), ()) for index in range(len(pairs))]
        _, values = self._texts(pairs, prompts, targets, [UNCHANGED], False)
        swapped[:, ~self._setup.is_of_logits] = values[:, 0]
        swapped[:, np.isin(self._setup.measures, DAMAGE)] = np.nan
        return swapped

    def _scores_other_tokens(self, pairs: list[int]) -> list[bool]:
        """Whether each source has another text, whose loss is then no yardstick for the base's."""

        def text(example: Encoded) -> list[int]:
            return [token & TOKEN_MASK for token in example.prompt]

        return [text(self._base(pair)) != text(self._source(pair)) for pair in pairs]

    def _conditions_of(self, step: "Replace") -> Iterator[_Condition]:
        """There are none where a probe or a ranking has declined."""
        context = self._context
        probes = dict(zip(step.sites, step.probes, strict=False))

        def through_probes(sites: Sequence[Site]) -> dict[Site, Featurizer | None]:
            if any(context.read(probes[site]).reason for site in sites if probes):
                return {}
            return {site: probes[site].featurizer(context) if probes else None for site in sites}

        for number, site_set in enumerate(step.site_sets):
            if not (changed := through_probes(site_set.sites(context))):
                continue
            by_control = {"": changed}
            if step.is_control:
                by_control = step.audit.featurizers(list(changed), context) if step.audit else {}
                for control, sites in site_set.random_sets().items():
                    by_control[control] = through_probes(sites)
            for control, featurizers in by_control.items():
                column = number * len(step.controls) + step.controls.index(control)
                if featurizers:
                    yield _Condition(str(site_set), featurizers, step, column)

    def _wanted(self) -> Iterator[tuple[set[int], list[_Condition]]]:
        """Positions, and what to try at each of them."""
        listed = [(set(range(len(self._positions))), self._conditions)]
        if self._first.only is not None:
            names = defaultdict(set)
            for row in self._context.read(self._first.only).tables["_largest"]:
                if row["position"] in self._positions:
                    names[self._positions.index(row["position"])].add(row["trial"])
            listed = [
                ({position}, [each for each in self._conditions if each.name in wanted])
                for position, wanted in names.items()
            ]
        return ((positions, conditions) for positions, conditions in listed if conditions)

    def _advance(self, share: float, part: float) -> None:
        self._context.advance(share * part)

    def _base(self, pair: int) -> Encoded:
        return self._bases[int(self._examples[pair])]

    def _source(self, pair: int) -> Encoded:
        return self._sources[int(self._source_of[pair])]

    def _measurement(self, pairs: list[int], prompt_of: Callable[[int], Encoded]) -> Measurement:
        examples = self._sources if self._setup.replacement == "example" else self._bases
        prompts = list(map(prompt_of, pairs))
        indices = self._examples[pairs].tolist()
        checkpoint = self._first.weights.checkpoint
        return self._setup.measurement(prompts, examples, indices, checkpoint, self._context)

    def _live(self, pair: int, position: int) -> list[_Spot]:
        """Until two prompts differ, a causal model gives both the same activations."""
        spots = self._spots[pair][position]
        base = self._base(pair)
        if self._setup.replacement not in FROM_A_PROMPT or not base.is_causal:
            return spots
        shared = common_length(base.prompt, self._source(pair).prompt)
        return [spot for spot in spots if spot.base != spot.source or spot.base.stop > shared]

    def _targets(
        self, pairs: list[int], positions: set[int], measurement: Measurement
    ) -> tuple[list[HookTarget], list[list[_Spot]]]:
        """With each pair's spots that need a new value. The hooks' rows count through those."""
        targets: list[HookTarget] = []
        needed: list[list[_Spot]] = []
        first_row = 0
        for pair, queries in zip(pairs, measurement.of_example, strict=True):
            wanted = [position for position in self._spots[pair] if position in positions]
            live = {position: spots for position in wanted if (spots := self._live(pair, position))}
            # A pair in which nothing can change still has a baseline.
            live = live or {wanted[-1]: self._spots[pair][wanted[-1]][-1:]}
            distinct = {spot[:2]: spot for spots in live.values() for spot in spots}
            needed.append(list(distinct.values()))
            row_of = {tokens: first_row + index for index, tokens in enumerate(distinct)}
            first_row += len(row_of)
            for position, spots in live.items():
                spans = tuple(spot.base for spot in spots)
                rows = tuple(row_of[spot[:2]] for spot in spots)
                targets += [HookTarget(query, spans, rows, position) for query in queries]
        return targets, needed

    def _new_values(
        self,
        pairs: list[int],
        needed: list[list[_Spot]],
        sites: set[Site],
        of_bases: Measurement,
    ) -> tuple[Mapping[Site, HookFunction], NDArray[Any] | float]:
        """What gives each site's new value, and for a patch the measures of the sources' own run.

        Zero needs no function.
        """
        setup = self._setup
        spots = [spot for each in needed for spot in each]
        numbers = np.array([spot.number for spot in spots])
        if setup.replacement == "zero":
            return {}, np.nan
        if setup.operator is not None:
            places = Places(
                self._bases, self._places[0][numbers], self._places[1][numbers], setup.seed
            )
            return {site: places.hook(setup.operator, site) for site in sites}, np.nan
        if setup.replacement == "mean":
            return self._looking_up([spot.source.start for spot in spots], sites), np.nan
        if self._first.stored is not None:
            swapped = self._context.read(self._first.stored).arrays["swapped"]
            return self._looking_up(numbers, sites), swapped[np.array(pairs) - self._first.share[0]]
        return self._of_sources(pairs, needed, sites, of_bases)

    def _looking_up(self, numbers: Any, sites: set[Site]) -> dict[Site, HookFunction]:
        device = self._context.model(self._first.weights).network.device
        row_of = torch.tensor(numbers, device=device)

        def look_up(site: Site, x: Tensor, rows: Tensor) -> Tensor:
            table: Tensor = self._stored[site].beside(x)
            return table[row_of.to(x.device)[rows]]

        return {site: partial(look_up, site) for site in sites}

    def _of_sources(
        self, pairs: list[int], needed: list[list[_Spot]], sites: set[Site], of_bases: Measurement
    ) -> tuple[Mapping[Site, HookFunction], NDArray[Any] | float]:
        model = self._context.model(self._first.weights)
        measures = self._setup.measures
        is_patch = self._setup.replacement != "resample"
        if is_patch:
            measurement = self._measurement(pairs, self._source)
        else:
            measurement = Measurement(list(map(self._source, pairs)), [Choices()] * len(pairs), ())
        spans: list[list[range]] = [[] for _ in measurement.queries]
        for queries, spots in zip(measurement.of_example, needed, strict=True):
            spans[queries[0]] = [spot.source for spot in spots]
        observed = observe(model, measurement, sites, spans)

        def look_up(site: Site, x: Tensor, rows: Tensor) -> Tensor:
            table = observed.activations[site]
            return table[rows.to(table.device)].to(x.device)

        functions = {site: partial(look_up, site) for site in sites}
        if not is_patch:
            return functions, np.nan
        swapped = self._setup.among_all(measurement.measure(observed.columns.double()).numpy())
        if observed.next_tokens is not None:
            unchanged = observe(model, of_bases).next_tokens
            assert unchanged is not None
            divergences = kl_divergence(unchanged, observed.next_tokens).cpu().numpy()
            firsts = [queries[0] for queries in of_bases.of_example]
            swapped[:, measures.index("kl")] = divergences[firsts]
        return functions, swapped
