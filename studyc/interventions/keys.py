"""The keys that mean the same on every intervention that changes sites."""

from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, ConfigDict, Field, PositiveInt, model_validator

from studyc.core.sites import CUMULATIVE, PATTERNS, PROJECTIONS, part_of
from studyc.data.prompts import Prompts
from studyc.errors import suggest
from studyc.spec.analyses import Intervention, Scoped
from studyc.spec.conversations import DAMAGE
from studyc.spec.fields import ExpressionText, Invalid, Several, one_or_more
from studyc.spec.measures import BUILT_IN, EffectMeasures, is_built_in, lacking_for, measures_of
from studyc.spec.positions import check_tokens, is_each
from studyc.spec.study import Study

from .key_parts import AllBut, FixedSubspace, Member, Receivers, Through, Together, Top
from .operators import Operator
from .steps.pairs import NATURAL, Replacement

At = Annotated[str, AfterValidator(check_tokens)]


def probe_of(through: str | FixedSubspace) -> str | None:
    return through if isinstance(through, str) else through.probe


def name_of(through: str | FixedSubspace) -> str:
    """What results call it, in their column `probe`."""
    return through if isinstance(through, str) else through.probe or Path(str(through.file)).name


class SharedKeys(Intervention, Scoped):
    at: Annotated[Several[At], Field(min_length=1), one_or_more(str)] | None = None
    """Positions, by default `read_at`, or `all` for a `loss`. `each` tries every token alone."""
    through: Annotated[Several[Through], one_or_more(str | FixedSubspace)] = ()
    """Subspaces, each tried alone. A probe's name stands for its fit at each site."""
    together: Together = False
    """Changes sites in one pass: `true`, a list of `{layer, site}`, `{top, of}` or `{all_but}`."""
    window: Annotated[int, Field(ge=1, le=1000)] = 1
    """Changes this many neighbouring layers at once, around each layer."""
    where: ExpressionText | None = None
    """Changes and measures only the examples for which this is true."""
    part: Literal["all", "test"] | None = None
    """Which kept examples to use. By default `test` if anything is fitted, and else `all`."""
    measure: EffectMeasures | None = None
    """By default `logit_difference`, or `log_probability` with no `foil`, or else `measures`."""
    examples: PositiveInt | None = None
    """The most examples to use, drawn at random."""

    @model_validator(mode="after")
    def _sites_agree(self) -> Self:
        is_listed = isinstance(self.together, tuple | Top)
        if is_listed and (idle := self.model_fields_set & {"layers", "sites"}):
            raise Invalid(f"`together` stands in place of `{min(idle)}`", "keep one")
        if self.together and self.window > 1:
            raise Invalid("`window` has no meaning beside `together`", "keep one")
        if self.changes_patterns and self.has_subspaces:
            hint = "patch, ablate or knock out the whole pattern"
            raise Invalid(
                "a pattern's coordinates are tokens, and have no subspace to change", hint
            )
        names = list(map(name_of, self.through))
        if twice := next((name for name in names if names.count(name) > 1), None):
            raise Invalid(f"`through` names `{twice}` twice", "give each its own intervention")
        return self

    @property
    def members(self) -> tuple[Member, ...]:
        """The sites that `together` lists, to change them or to spare them."""
        listed = self.together.all_but if isinstance(self.together, AllBut) else self.together
        return listed if isinstance(listed, tuple) else ()

    @property
    def site_names(self) -> tuple[str, ...]:
        """Those that it states. Under `together: {top, of}`, another analysis has them."""
        listed = tuple(member.site for member in self.members)
        return listed if isinstance(self.together, tuple | Top) else listed + self.sites

    @property
    def changes_patterns(self) -> bool:
        return any(part_of(name) in PATTERNS for name in self.site_names)

    @property
    def top(self) -> Top | None:
        chosen = self.together.all_but if isinstance(self.together, AllBut) else self.together
        return chosen if isinstance(chosen, Top) else None

    @property
    def probes(self) -> list[str]:
        return list(filter(None, map(probe_of, self.through)))

    @property
    def has_subspaces(self) -> bool:
        """Whether what it changes is found at each position, which then needs its own sweep."""
        return bool(self.through)

    @property
    def n_changes(self) -> int:
        """At each site and position."""
        return max(1, len(self.through))

    @property
    def lists_examples(self) -> bool:
        return False

    def positions(self, read_at: tuple[str, ...]) -> tuple[str, ...]:
        """The last token predicts none of the prompt's own, so a loss needs others."""
        is_loss = self.measure and all(name.startswith("loss") for name in self.measure)
        as_changed = ("all" + at.removeprefix("each") if is_each(at) else at for at in read_at)
        return self.at or (("all",) if is_loss else tuple(as_changed))

    def is_fitted(self, task: str) -> bool:
        """Whether anything about the change is fitted to, or chosen on, this task's examples."""
        return self.top is not None or any(
            isinstance(each, str)
            or (each.probe and (each.task in (None, task) or each.layer is None))
            for each in self.through
        )

    def part_used(self, task: str) -> Literal["all", "test"]:
        return self.part or ("test" if self.is_fitted(task) else "all")

    def measures(self, study: Study, task: str) -> tuple[str, ...]:
        """Of generated text, the damage is always among them."""
        spec = study.tasks[task]
        usual = tuple(spec.measures) if spec.answer is None and not self.measure else ()
        measures = usual or measures_of(self.measure, spec)
        generates = not all(map(is_built_in, measures))
        return tuple(dict.fromkeys((*measures, *DAMAGE * generates)))

    def generates(self, study: Study, task: str) -> bool:
        return DAMAGE[0] in self.measures(study, task)

    def hooks_output(self, study: Study, task: str, position: str) -> bool:
        """Whether a change at this position goes on at every generated token."""
        is_everywhere = position == "all" or study.tasks[task].is_in_output(position)
        return is_everywhere and self.generates(study, task)

    def concepts_for(self, study: Study, task: str, probe: str | None) -> list[str | None]:
        """Each has a subspace of its own. `task` is the one that the probe is fitted to."""
        return [*(study.concepts_of(study.probes[probe], task) if probe else ())] or [None]

    def covered(self, study: Study) -> list[tuple[str, str]]:
        """The (model, task) pairs that it can apply to."""
        return [pair for pair in study.pairs_of(self) if not self.obstacle(study, *pair)]

    def obstacle(self, study: Study, model: str, name: str) -> tuple[str, str] | None:
        """Why it cannot apply, and the key that would name the model or the task at fault."""
        task = study.tasks[name]
        if study.models[model].source is None:
            return f"`{model}` is {study.models[model].noun}, and cannot be run", "models"
        if task.examples.stream:
            return f"the {task.examples.noun} of `{name}` have no answer to measure", "tasks"
        if key := lacking_for(self.measures(study, name), task):
            if key in self.measures(study, name) or (key == "generate" and not task.measures):
                stray = next(
                    m
                    for m in self.measures(study, name)
                    if not (is_built_in(m) or m in task.output_measures)
                )
                return f"`{stray}` is no measure of `{name}`", "tasks"
            return f"`{name}` has no `{key}`, which the `measure` needs", "tasks"
        for each in self.through:
            probe = study.probes.get(probe_of(each) or "")
            fitted_to = name if isinstance(each, str) else each.task or name
            if probe and fitted_to in study.tasks and not probe.applies_to(study, model, fitted_to):
                return (
                    f"the probe `{name_of(each)}` reads nothing of `{model}` on `{fitted_to}`",
                    "tasks",
                )
        ranker = self.top and dict(study.analyses).get(self.top.of)
        if self.top and ranker and not ranker.ranks_sites(study, model, name):
            where = f"`{model}` outside the test part of `{name}`"
            return f"`{self.top.of}` ranks no single sites of {where}", "tasks"
        return None

    def hint_for(self, study: Study, task: str) -> str | None:
        """A better one for an obstacle than to leave the task out."""
        known = (*BUILT_IN, *study.tasks[task].output_measures)
        strays = (m for m in self.measure or () if not (is_built_in(m) or m in known))
        return next((suggest(stray, known, "measures") for stray in strays), None)

    def condition(self, study: Study, task: str) -> str | None:
        return self.where if self.asks_of(study, task) else None

    def sites_in(self, study: Study, model: str) -> tuple[str, ...]:
        return self.site_names if model in dict(self.covered(study)) else ()

    def layers_changed(self, study: Study, model: str) -> tuple[int, ...]:
        listed = (member.layer or 0 for member in self.members if member.site != "embeddings")
        return (*listed, *(self.layers or ())) if self.sites_in(study, model) else ()

    def asks_of(self, study: Study, task: str) -> bool:
        return any(each == task for _, each in self.covered(study))

    def splits(self, study: Study, task: str) -> bool:
        return (self.part == "test" or self.is_fitted(task)) and self.asks_of(study, task)


class SweepKeys(SharedKeys):
    """Those of an intervention that gives each activation one new value."""

    model_config = ConfigDict(serialize_by_alias=True)

    path: Literal["total", "direct"] = "total"
    """With `direct`, the change reaches the logits and no later attention or MLP."""
    into: Receivers = None
    """Path patching: the change reaches only `logits`, or these queries, keys, values or MLPs."""
    method: Literal["exact", "gradient"] = "exact"
    """`gradient` estimates all effects to first order, and checks the largest exactly."""
    audit: bool = True
    """With `through`, also tries the whole site, random subspaces, and the subspace's parts."""
    by_example: bool = False
    """Records the effect on each example at every site, and not only at the leading ones."""

    @model_validator(mode="after")
    def _options_agree(self) -> Self:
        is_joint = self.together or self.window > 1
        if is_joint and self.method == "gradient":
            hint = "remove `method`: each set is one pass"
            raise Invalid("estimates of sites that change together do not add up", hint)
        is_listed = isinstance(self.together, tuple)
        names = [member.site for member in self.members] if is_listed else self.sites
        is_alone = is_listed and len(names) == 1
        is_ranked = isinstance(self.together, Top)  # then `plan` finds out
        if (
            self.path == "direct"
            and is_joint
            and not set(CUMULATIVE).isdisjoint(names)
            and not (is_alone or is_ranked)
        ):
            hint = "name the sublayers that write to it"
            raise Invalid("`residual` holds what other sites add, which would count twice", hint)
        if self.into is not None:
            self._check_into(is_joint=bool(is_joint))
        if self.method == "gradient":
            for name in (
                m for m in self.measure or () if m in ("accuracy", "kl") or not is_built_in(m)
            ):
                hint = "use `method: exact`, or another `measure`"
                raise Invalid(f"`{name}` has no useful gradient in an unchanged model", hint)
            if self.path == "direct":
                hint = "remove `method`: the direct path is cheap to compute exactly"
                raise Invalid("a gradient follows every path", hint)
        return self

    def _check_into(self, *, is_joint: bool) -> None:
        if self.path == "direct" or self.method == "gradient":
            key = "path" if self.path == "direct" else "method"
            raise Invalid(f"`{key}` has no meaning beside `into`", "remove it")
        within_heads = (*PROJECTIONS, *PATTERNS)
        if is_joint and any(part_of(name) in within_heads for name in self.site_names):
            hint = "name the heads themselves, or change one layer at a time"
            raise Invalid("`into` freezes later heads, which would undo a change within one", hint)

    @property
    def is_confined(self) -> bool:
        """Whether the change travels along only some paths."""
        return self.path == "direct" or self.into is not None

    def sites_in(self, study: Study, model: str) -> tuple[str, ...]:
        changed = super().sites_in(study, model)
        receivers = (m.site for m in self.into) if isinstance(self.into, tuple) else ()
        return (*changed, *receivers, "all_heads") if changed and self.into else changed

    def operator_for(self, prompts: Prompts) -> Operator | None:
        """For a type whose operator depends on the prompt's template."""
        return self.operator()

    def operator(self) -> Operator | None:
        """What a plugin's type does to the activations. A patch or an ablation has none."""
        return None

    @property
    def put_in(self) -> Replacement:
        return "operator"

    @property
    def source_prompts(self) -> str | None:
        """The counterfactual whose activations are put in; None for the examples' own."""
        return None

    @property
    def source_model(self) -> str | None:
        return None

    @property
    def lists_examples(self) -> bool:
        return self.by_example

    def hooks_output(self, study: Study, task: str, position: str) -> bool:
        """Another prompt has no activations for the tokens that this one's run generates."""
        return super().hooks_output(study, task, position) and self.put_in not in NATURAL

    def obstacle(self, study: Study, model: str, name: str) -> tuple[str, str] | None:
        if obstacle := super().obstacle(study, model, name):
            return obstacle
        if self.source_prompts not in (None, *study.tasks[name].counterfactuals):
            return f"`{name}` has no counterfactual `{self.source_prompts}`", "tasks"
        if self.generates(study, name) and (self.is_confined or self.method == "gradient"):
            return f"the text of `{name}` is generated exactly, and along every path", "tasks"
        if self.generates(study, name) and self.changes_patterns:
            return f"no pattern can be changed while the text of `{name}` is generated", "tasks"
        if self.source_model == model:
            return f"`{model}` is the model that the activations come from", "models"
        if self.source_model in study.models and name not in study.tasks_of(
            self.source_model or ""
        ):
            return f"`{self.source_model}` does not run `{name}`", "tasks"
        return None

    def hint_for(self, study: Study, task: str) -> str | None:
        known = study.tasks[task].counterfactuals
        is_unknown = self.source_prompts not in (None, *known)
        return (
            suggest(str(self.source_prompts), known, "counterfactuals")
            if is_unknown
            else super().hint_for(study, task)
        )

    def ranks_sites(self, study: Study, model: str, task: str) -> bool:
        is_single = not self.together and self.window == 1
        return is_single and self.part_used(task) == "all" and (model, task) in self.covered(study)
