"""The rules of the detectors that judge one text."""

from .section import Section


class DriftRule(Section):
    enabled: bool = True


class ConfidenceRule(Section):
    enabled: bool = True


class GuardrailRule(Section):
    input: list[str] = []
    output: list[str] = []
