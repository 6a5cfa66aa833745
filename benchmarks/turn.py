"""The CPU of one whole turn, drift included, beside the noos package on the same text."""

import random
import time
from pydoc_data.topics import topics

import noos
from spanbrake.regulator import Cost, Regulator, TurnComplete, TurnStart, Usage

_MANUAL = " ".join(" ".join(topics.values()).split())


def english(chance, size):
    """A passage of Python's reference manual."""
    start = chance.randrange(len(_MANUAL) - size)
    return _MANUAL[start : start + size]


def measure(text, turns=2000, size=2000):
    """Microseconds a turn. Each has a new session, and a task and an answer that `text` draws apart."""
    chance, ours, event = random.Random(0), Regulator(), noos.LLMEvent

    def spanbrake(name, task, answer):
        ours.on_event(name, TurnStart(task))
        ours.on_event(name, TurnComplete(answer))
        return ours.on_event(name, Cost("gpt-4o-mini", Usage(500, 500)))

    def peer(name, task, answer):
        theirs = noos.Regulator.for_user(name)
        theirs.on_event(event.turn_start(task))
        theirs.on_event(event.turn_complete(answer))
        theirs.on_event(event.cost(500, 500, 1000))
        return theirs.decide()

    seconds = {spanbrake: 0, peer: 0}
    for first in range(0, turns + 100, 100):
        texts = [(f"s{first + place}", text(chance, size), text(chance, size)) for place in range(100)]
        for system in seconds:
            started = time.process_time()
            for given in texts:
                system(*given)
            seconds[system] += time.process_time() - started if first else 0
    return {"spanbrake": seconds[spanbrake] / turns * 1e6, "noos": seconds[peer] / turns * 1e6}
