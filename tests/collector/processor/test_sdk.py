"""What the processor finds out about the SDK."""

import threading
from concurrent.futures import ThreadPoolExecutor

from opentelemetry.sdk.trace import SpanProcessor, TracerProvider
from spanbrake.collector.processor.sdk import provider_of


def test_search_for_a_provider_does_not_break_a_tuple_that_another_thread_is_building():
    started, searching = threading.Event(), threading.Event()

    def items():
        started.set()
        yield searching.wait(30)

    class Base(TracerProvider):
        pass

    class Watched(Base):
        def __getattribute__(self, name):
            if name == "_active_span_processor" and started.is_set():
                searching.set()
                building.exception(30)
            return super().__getattribute__(name)

    provider, processor = Watched(shutdown_on_exit=False), SpanProcessor()
    provider.add_span_processor(processor)
    with ThreadPoolExecutor(1) as pool:
        building = pool.submit(tuple, items())
        started.wait(30)
        assert provider_of(processor) is provider
    assert building.result() == (True,)
