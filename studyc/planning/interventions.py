"""The steps of an intervention."""

from itertools import product

from studyc.models.checkpoints import Weights
from studyc.planning.feeds import Feeds
from studyc.planning.trained import Trained, named, trained_of
from studyc.spec.probes import CentroidProbe, Intervention
from studyc.steps.trained.steering import Steer


def plan_intervention(name: str, intervention: Intervention, feeds: Feeds) -> None:
    study = feeds.sources.study
    for key in intervention.probes:
        probe = study.probes[key]
        assert not isinstance(probe, CentroidProbe)
        edited = study.edited_by(probe)
        for trained in trained_of(key, probe, feeds):
            subject = trained.place.subject
            layers = sorted(intervention.layers or probe.among(subject.layers))
            if layers and (subject.model, trained.place.task, trained.concept) in edited:
                _plan_edits(name, intervention, trained, layers)


def _plan_edits(name: str, intervention: Intervention, trained: Trained, layers: list[int]) -> None:
    place, feeds, draft = trained.place, trained.feeds, trained.feeds.sources.draft
    assert isinstance(place.subject.origin, Weights)
    for widths, changed in product(trained.sweep(), intervention.roles_changed):
        options = {
            "weights": place.subject.origin,
            "probes": tuple(trained.train(layer, widths) for layer in layers),
            "layers": tuple(layers),
            "structure": trained.structure,
            "validation": feeds.editor(place, layers[0], trained.concept, "validation"),
            "test": feeds.editor(place, layers[0], trained.concept, "test"),
            "roles_changed": changed,
            "scales": tuple(sorted(intervention.scales)),
            "relative": intervention.relative,
            "n_examples": intervention.examples,
            "seed": feeds.sources.study.seed,
            "size": f"up to {intervention.examples:,} edits",
        }
        about = {**place.labels, "intervention": name, "probe": trained.name}
        about |= {"concept": trained.concept, "roles_changed": changed}
        labels = about | widths | {"type": trained.probe.type}
        draft.add(Steer, {**about, **named(widths)}, options.copy, labels)
