"""The rules of the detectors that follow a session."""

from .section import Section


class Detectors(Section):
    pass
