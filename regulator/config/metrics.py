"""Limits on the metrics, and where they are pushed."""

from .section import Section


class MetricsSettings(Section):
    pass
