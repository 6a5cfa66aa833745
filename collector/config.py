"""Loading a config and validating the sections that `regulator` keeps raw."""

from ..regulator import Config, ConfigSource, load_config
from ..semconv.config import Emitter
from .metrics.config import MetricsSettings
from .page.config import PageSettings
from .sidecar.config import SidecarSettings


def load_whole_config(source: ConfigSource = None) -> Config:
    """Like `load_config`, but a mistake in any component's section raises `ConfigError` too."""
    config = load_config(source)
    config.emitters.read(list[Emitter])
    config.metrics.read(MetricsSettings)
    config.page.read(PageSettings)
    config.sidecar.read(SidecarSettings)
    return config
