"""The price list's modules are imported late, and perhaps by another thread than the one that forks."""

import os
import subprocess
import sys

import pytest

PROGRAM = """
import os, signal, sys, threading, time
from importlib.machinery import PathFinder
from spanbrake.regulator import Config, Cost, Usage
from spanbrake.regulator.prices import Prices

class SlowImport:
    def find_spec(self, name, *_):
        if name.endswith(".prices.schedule"):
            spec = PathFinder.find_spec(name, *_)
            load = spec.loader.exec_module
            spec.loader.exec_module = lambda module: (importing.set(), time.sleep(0.3), load(module))
            return spec

def price():
    return Prices(Config()).bill(Cost("gpt-4o", Usage(40_000)), time.time_ns()).pico

importing = threading.Event()
sys.meta_path.insert(0, SlowImport())
threading.Thread(target=price).start()
assert importing.wait(60)
if not os.fork():
    signal.alarm(20)
    print(price(), flush=True)
    os._exit(0)
os.wait()
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="there is no fork")
def test_child_that_is_forked_while_the_first_call_is_priced_can_price_its_own():
    done = subprocess.run([sys.executable, "-c", PROGRAM], capture_output=True, text=True, timeout=120)
    assert done.stdout == "100000000000\n", done.stderr
