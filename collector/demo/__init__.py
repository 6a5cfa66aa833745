"""`spanbrake demo`: scripted agents, and everything else real."""

from .run import run_demo

__all__ = ["run_demo"]
