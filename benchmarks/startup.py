"""The CPU of a process that imports and builds the processor, beside one that only imports the SDK."""

import os
import resource
import subprocess
import sys

_SDK = "import opentelemetry.sdk.trace.export"
_PROCESSOR = "from spanbrake.collector import RegulatorSpanProcessor; RegulatorSpanProcessor()"


def measure(rounds=9):
    """The milliseconds of each one's best round, the processor's first."""
    times = [(_cpu_seconds(_PROCESSOR), _cpu_seconds(_SDK)) for _ in range(rounds)]
    return [min(each) * 1000 for each in zip(*times, strict=True)]


def _cpu_seconds(code):
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    # An installed package has its bytecode, so the first round may write that of a checkout.
    subprocess.run([sys.executable, "-c", code], env=os.environ | {"PYTHONDONTWRITEBYTECODE": ""}, check=True)
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before
