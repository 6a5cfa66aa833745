"""The CPU of one whole turn, drift included, beside the noos package on the same text."""

import random
import time

import noos
from spanbrake.regulator import Cost, Regulator, TurnComplete, TurnStart, Usage
from workload import prose


def measure(turns=2000, size=2000):
    """Microseconds a turn. Each has a new session and new text, so that no cache can help."""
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
        texts = [(f"s{first + place}", prose(chance, size), prose(chance, size)) for place in range(100)]
        for system in seconds:
            started = time.process_time()
            for text in texts:
                system(*text)
            seconds[system] += time.process_time() - started if first else 0
    return {"spanbrake": seconds[spanbrake] / turns * 1e6, "noos": seconds[peer] / turns * 1e6}
