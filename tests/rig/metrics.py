"""Reading metrics back, as Prometheus or an OpenTelemetry reader would."""

from prometheus_client.parser import text_string_to_metric_families
from spanbrake.collector.metrics.prometheus import exposition


class Scrape:
    def __init__(self, metrics, **options):
        self.text = exposition(metrics, **options).decode()
        families = text_string_to_metric_families(self.text)
        self.samples = [sample for family in families for sample in family.samples]

    def find(self, name, **labels):
        name = f"spanbrake_{name}"
        return [each for each in self.samples if each.name == name and labels.items() <= each.labels.items()]

    def sum(self, name, **labels):
        return sum(sample.value for sample in self.find(name, **labels))

    def by(self, name, label, **labels):
        values = {sample.labels[label] for sample in self.find(name, **labels)}
        return {value: self.sum(name, **labels, **{label: value}) for value in values}

    @property
    def counters(self):
        counted = (
            each for each in self.samples if each.name.endswith(("_total", "_count", "_bucket", "_sum"))
        )
        return {(each.name, *sorted(each.labels.items())): each.value for each in counted}


def collected(reader):
    """An in-memory reader's metrics."""
    resources = reader.get_metrics_data().resource_metrics
    return [metric for each in resources for scope in each.scope_metrics for metric in scope.metrics]
