"""Remembering the advice that each conversation was given, so that later requests hold it too."""

import threading
from collections.abc import Sequence

from cachetools import LRUCache

from ..regulator.decisions import Decision, ProceduralWarning
from ..regulator.runtime import watch_forgetting, watch_forks
from ..semconv.providers import AdviceNote, ProviderRequest, notes_in, place_advice
from .allowance import CallerKey

_MAX_NOTES = 50_000
_MAX_NOTES_OF_A_CALLER = 256


class GivenAdvice:
    """The notes of the most recent callers."""

    def __init__(self) -> None:
        self._notes = LRUCache[CallerKey, list[AdviceNote]](_MAX_NOTES, getsizeof=len)
        self.after_fork()
        watch_forks(self)
        watch_forgetting(self)

    def after_fork(self) -> None:
        self._lock = threading.Lock()

    def forget(self, user: str) -> None:
        """Advice may quote a user's corrections. A caller that names no user may be this one."""
        with self._lock:
            for caller in [caller for caller in self._notes if caller[1] in (user, "")]:
                del self._notes[caller]

    def kept(self, caller: CallerKey, request: ProviderRequest) -> list[AdviceNote]:
        """The notes that earlier requests of this conversation held."""
        with self._lock:
            notes = self._notes.get(caller, ())
        return notes_in(request.prompt, notes)

    def fresh(
        self,
        caller: CallerKey,
        request: ProviderRequest,
        kept: Sequence[AdviceNote],
        advice: Sequence[Decision],
    ) -> list[AdviceNote]:
        """Notes for the advice that this conversation has not had. Pass them to `remember` once sent."""
        if not any(caller):
            # Callers with no name share their notes, and one user's words must never reach another's prompt.
            advice = [decision for decision in advice if not isinstance(decision, ProceduralWarning)]
        with self._lock:
            # What a provider has stored still holds the notes that were sent with it.
            told = self._notes.get(caller, ()) if request.continues else kept
        return place_advice(request.prompt, advice, told)

    def remember(self, caller: CallerKey, notes: Sequence[AdviceNote]) -> None:
        """Keep the notes of a request. Those that no request has held for longest are forgotten first."""
        with self._lock:
            ours = {(note.topic, note.place, note.anchor) for note in notes}
            others = [n for n in self._notes.get(caller, ()) if (n.topic, n.place, n.anchor) not in ours]
            self._notes[caller] = [*others, *notes][-_MAX_NOTES_OF_A_CALLER:]
