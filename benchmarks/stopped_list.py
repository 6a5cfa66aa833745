"""The sidecar's CPU for `spanbrake sessions --stopped`, beside that for `spanbrake sessions`."""

import json
import statistics

from month_of_sessions import filled
from serving import connect, cpu_seconds, running_sidecar

_ROWS = 20


def measure(sessions=100_000, stopped=100):
    """The median milliseconds of the call that each command makes, with `--stopped` first."""
    times = {"&stopped=true": [], "": []}
    with filled(sessions, 5000, stopped=stopped) as config, running_sidecar(config) as (process, port):
        connection = connect(port)
        for _ in range(30):
            for query, taken in times.items():
                before = cpu_seconds(process)
                connection.request("GET", f"/v1/sessions?limit={_ROWS}{query}")
                assert len(json.load(connection.getresponse())["sessions"]) == _ROWS
                taken.append(cpu_seconds(process) - before)
    return [statistics.median(taken) * 1000 for taken in times.values()]
