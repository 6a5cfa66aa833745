"""The log-record processor, for libraries that put messages and usage in logs."""

from importlib.util import find_spec
from typing import TYPE_CHECKING

from ...semconv import RawLog, Reader
from .sdk import mark_judged
from .spans import RegulatorSpanProcessor

# SDK 1.46 gave these modules their public names, and warns of the old ones.
if not TYPE_CHECKING and find_spec("opentelemetry.sdk.logs"):
    from opentelemetry.logs import get_logger_provider
    from opentelemetry.sdk.logs import LoggerProvider, LogRecordProcessor, ReadWriteLogRecord
else:
    from opentelemetry._logs import get_logger_provider
    from opentelemetry.sdk._logs import LoggerProvider, LogRecordProcessor, ReadWriteLogRecord


class RegulatorLogProcessor(LogRecordProcessor):
    """Joins GenAI log records to the spans that `brake` sees.

    Add it before the exporter's processor, so that a sidecar sees the mark that it puts on them.
    """

    def __init__(self, brake: RegulatorSpanProcessor) -> None:
        self._brake = brake

    def on_emit(self, log_record: ReadWriteLogRecord) -> None:
        """Called by the SDK on the application's thread. It waits for no store."""
        self._brake.take_log(lambda reader: _raw(log_record, reader))

    def force_flush(self, timeout_millis: int = 30000) -> bool:
        """Flush the span processor, which holds all that was read."""
        return self._brake.force_flush(timeout_millis)

    def shutdown(self, timeout_millis: float = 30000) -> None:
        """Only flushes, since the span processor may still be in use."""
        self._brake.force_flush(int(timeout_millis))


def join_global_logs(brake: RegulatorSpanProcessor) -> None:
    """Add a log processor to the global logger provider, if the SDK has set one."""
    if isinstance(provider := get_logger_provider(), LoggerProvider):
        provider.add_log_record_processor(RegulatorLogProcessor(brake))


def _raw(emitted: ReadWriteLogRecord, reader: Reader) -> RawLog | None:
    record, scope = emitted.log_record, emitted.instrumentation_scope
    attributes, name = record.attributes or {}, record.event_name or ""
    if not reader.wants_log(name, attributes):
        return None
    mark_judged(record.attributes)
    return RawLog(
        f"{record.trace_id:032x}" if record.trace_id else "",
        f"{record.span_id:016x}" if record.span_id else "",
        name,
        record.timestamp or record.observed_timestamp or 0,
        dict(attributes),
        emitted.resource.attributes if emitted.resource else {},
        record.body,
        scope.name if scope else "",
    )
