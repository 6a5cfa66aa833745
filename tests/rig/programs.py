"""Outside programs, ports and waiting."""

import atexit
import os
import shutil
import socket
import sys
import time

import pytest

_MAX_HELD = 64
_held = []


def need(*names):
    """The path of the first of these programs that is installed. CI may not skip for want of one."""
    for name in names:
        if path := shutil.which(name):
            return path
    return (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{names[0]} is not installed")


def free_port():
    """A port that refuses connections until the test starts a server on it, and again after that stops.

    It stays bound, so that no other test is given it. Only Linux lets a server bind such a port too.
    """
    holder = socket.socket()
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    holder.bind(("127.0.0.1", 0))
    port = holder.getsockname()[1]
    _held.append(holder)
    _release(keep=_MAX_HELD if sys.platform == "linux" else 0)
    return port


@atexit.register
def _release(keep=0):
    while len(_held) > keep:
        _held.pop(0).close()


def wait_for(predicate, seconds=60):
    deadline = time.monotonic() + seconds
    while not (found := predicate()):
        assert time.monotonic() < deadline, f"still not true after {seconds} s"
        time.sleep(0.02)
    return found
