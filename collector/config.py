"""Loading a config and validating the sections that `regulator` keeps raw."""

import pkgutil

from ..regulator import Config, ConfigSource, load_config
from ..semconv.config import Emitter

_MODELS = {
    "metrics": "metrics.config:MetricsSettings",
    "page": "page.config:PageSettings",
    "sidecar": "sidecar.config:SidecarSettings",
}
"""Each is imported only if its section is written, as a span processor has no need of most."""


def load_whole_config(source: ConfigSource = None) -> Config:
    """Like `load_config`, but a mistake in any component's section raises `ConfigError` too."""
    config = load_config(source)
    config.emitters.read(list[Emitter])
    for name, model in _MODELS.items():
        if (section := getattr(config, name)).data != {}:
            section.read(pkgutil.resolve_name(f"{__package__}.{model}"))
    return config
