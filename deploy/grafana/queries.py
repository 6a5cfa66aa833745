"""PromQL over the declared metrics, filtered by whichever dashboard variables each one has."""


def series(metric, *matchers, suffix=""):
    chosen = [f'{label}=~"${label}"' for label in ("service", "model") if label in metric.labels]
    inside = ", ".join([*chosen, *matchers])
    return metric.prometheus + suffix + (f"{{{inside}}}" if inside else "")


def total(metric, *matchers, by=""):
    """The rise over the dashboard's time range."""
    return f"{_sum(by)}(increase({series(metric, *matchers)}[$__range]))"


def rate(metric, *matchers, by="", suffix=""):
    return f"{_sum(by)}(rate({series(metric, *matchers, suffix=suffix)}[$__rate_interval]))"


def shared(metric, by, *matchers, fold="max"):
    """Every replica reports the same store, so a sum would multiply the figure."""
    return f"{fold} by ({by}) ({series(metric, *matchers)})"


def quantile(share, metric, by):
    return f"histogram_quantile({share}, {rate(metric, by=f'le, {by}', suffix='_bucket')})"


def mean(metric, by):
    return f"{rate(metric, by=by, suffix='_sum')} / {rate(metric, by=by, suffix='_count')}"


def _sum(by):
    return f"sum by ({by}) " if by else "sum"
