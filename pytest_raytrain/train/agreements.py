"""What the ranks of a fit must decide alike. The channel's actor holds it, and imports little."""

from collections.abc import Hashable


class Agreements:
    def __init__(self) -> None:
        self._answers: dict[Hashable, bool] = {}
        self._has_ended = False

    def first_answer(self, question: Hashable, answer: bool) -> bool:
        """Returns the answer of the rank that asked first."""
        return self._answers.setdefault(question, answer)

    def end(self) -> None:
        self._has_ended = True

    def has_ended(self) -> bool:
        return self._has_ended
