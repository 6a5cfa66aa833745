"""How the sidecar listens and forwards."""

from .section import Section


class SidecarSettings(Section):
    pass
