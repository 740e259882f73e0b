"""The steps that bring a trained probe its examples, from a table or from games."""

from functools import cache

from studyc.models.checkpoints import Weights
from studyc.models.stored import StoredActivations
from studyc.planning.sources import Place, Sources
from studyc.steps.selection import number_distinct
from studyc.steps.splits import Share, Unseen
from studyc.steps.trained.edits import AnswerEditor, BoardEditor, Editor, LegalMoves
from studyc.steps.trained.feeds import Feed, GameFeed, TableFeed, Values
from studyc.tasks.splits import PARTS, Part
from studyc.tasks.targets import BOARD_STRUCTURE, Structure


class Feeds:
    """Asking twice gives the same feed, which is how steps come to share a pass."""

    def __init__(self, sources: Sources) -> None:
        self.sources, self.draft = sources, sources.draft
        self._of_table, self._of_games = cache(self._table_feed), cache(self._game_feed)

    def structure(self, task: str, concept: str, binned: bool) -> Structure:
        if task in self.sources.games:
            return BOARD_STRUCTURE
        return self.sources.datasets[task].target(concept, binned=binned).structure

    def caveat(self, task: str, concept: str) -> str | None:
        """How the split cuts through the concept's units, if it does."""
        found = None if task in self.sources.games else self.sources.grouping(task, concept)
        return found if isinstance(found, str) else None

    def feed(
        self,
        place: Place,
        layer: int,
        concept: str,
        binned: bool,
        part: Part,
        trained_at: Place | None = None,
    ) -> Feed:
        """A probe that was trained on another task is tested on all parts of this one."""
        if place.task in self.sources.games:
            return self._of_games(place, part, (trained_at or place).task)
        return self._of_table(place, layer, concept, binned, part, trained_at or place)

    def editor(self, place: Place, layer: int, concept: str, part: Part) -> Editor:
        sources, feed = self.sources, self.feed(place, layer, concept, False, part)
        if isinstance(feed, GameFeed):
            return BoardEditor(feed, sources.study.thresholds_of(place.task).move_probability)
        dataset = sources.datasets[place.task]
        held, answers = dataset.held[concept], number_distinct(dataset.answers or ())
        prefixes, whole = sources.prefixes(place), sources.whole(place)
        return AnswerEditor(
            prefixes, whole, feed.view.selection, feed.target, feed.share, held, answers
        )

    def _table_feed(
        self, place: Place, layer: int, concept: str, binned: bool, part: Part, trained_at: Place
    ) -> TableFeed:
        sources = self.sources
        target = sources.datasets[place.task].target(concept, binned=binned)
        about = {"task": place.task, "concept": concept} | ({"form": "binned"} if binned else {})
        values = self.draft.add(
            Values, about, lambda: {"values": target.values, "present": target.present}
        )
        own = sources.split(trained_at, layer, concept)
        share, met = Share(own, (part,)), None
        if trained_at != place:
            share, met = Share(sources.split(place, layer), PARTS), Share(own, PARTS[:2])
        return TableFeed(sources.view(place, layer, "raw"), values, share, met, sources.study.seed)

    def _game_feed(self, place: Place, part: Part, trained_on: str) -> GameFeed:
        games, reader = self.sources.games[place.task], place.subject.origin
        assert not isinstance(reader, StoredActivations)
        if part == "train":
            return GameFeed(games, (part,), reader, None)
        if isinstance(reader, Weights):
            probability = self.sources.study.thresholds_of(place.task).move_probability
            played = {"weights": reader, "games": games, "move_probability": probability}
            self.draft.add(
                LegalMoves, {"model": place.subject.label, "task": place.task}, played.copy
            )

        # Random games have no end to be tested on, so their test part stands for them.
        parts = PARTS if trained_on != place.task and games.recorded is not None else (part,)
        options = {"games": games, "parts": parts, "others": self.sources.games[trained_on]}
        options["other_parts"] = PARTS[: PARTS.index(part)]
        about = {"task": place.task, "parts": f"{part} for {trained_on}"}
        return GameFeed(games, parts, reader, self.draft.add(Unseen, about, options.copy))
