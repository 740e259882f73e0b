"""What a run tells of itself as it goes."""


class Progress:
    """Shows nothing. Batches may run at the same time, and are known by their titles."""

    def begin(self, total: int) -> None:
        """The number of steps in the plan."""

    def start(self, title: str, steps: int) -> None:
        """A batch begins, with this many steps to compute."""

    def advance(self, title: str, done: float) -> None:
        """How many of the batch's steps are done."""

    def finish(self, title: str, steps: int) -> None:
        """A batch ends, and with it this many steps of the plan: none if it failed."""

    def note(self, message: str) -> None:
        """Something that should not wait for the end of the run."""
