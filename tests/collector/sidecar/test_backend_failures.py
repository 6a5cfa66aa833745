"""No answer of the backend, and no change of key, loses what the sidecar has acknowledged."""

import json
import time

import pytest
from rig.backend import BAD_DATA, DOWN, Answer
from rig.batches import PRICES, call, gauge, logs, record, span, traces
from rig.programs import wait_for
from rig.sidecar import QUICK_RETRIES, SidecarProcess

both = pytest.mark.parametrize("protocol", ["http", "grpc"])
BROKEN = Answer(500, "INTERNAL")
TOO_LARGE = Answer(413, "RESOURCE_EXHAUSTED", "grpc: received message larger than max (9000 vs. 4000)")


def names(backend):
    return sorted(each.name for each in backend.spans())


def listed(sidecar):
    rows = json.loads(sidecar.command("queue", "list", "--json").out)
    return [(row["state"], row["signal"], row["reason"], row["items"]) for row in rows]


def key(value):
    return {"SPANBRAKE_FORWARD_HEADERS": f"x-api-key={value}"}


@both
def test_batches_outlast_every_fault_of_the_destination(tmp_path, backend, protocol):
    faults = {401: "UNAUTHENTICATED", 403: "PERMISSION_DENIED", 404: "UNIMPLEMENTED", 500: "INTERNAL"}
    with SidecarProcess(tmp_path, forward=backend.url(protocol), prelude=QUICK_RETRIES) as sidecar:
        for status, code in faults.items():
            backend.answer, enough = Answer(status, code), len(backend.attempts) + 20
            sidecar.export(traces(span(name=str(status))))
            wait_for(lambda enough=enough: len(backend.attempts) > enough)
        backend.answer = Answer()
        sidecar.drain()
        assert sidecar.metric("spanbrake_forward_rejected_total") == 0
    assert names(backend) == ["401", "403", "404", "500"]


def test_failing_destination_is_paused_and_not_sent_every_batch(tmp_path, backend):
    backend.answer = Answer(401)
    with SidecarProcess(tmp_path, forward=backend.http_url) as sidecar:
        started = time.monotonic()
        for _ in range(60):
            sidecar.post(traces(span())).raise_for_status()
        # Four senders, and pauses of an eighth of a second at the least.
        assert len(backend.attempts) <= 4 * (2 + 8 * (time.monotonic() - started))
        backend.answer = Answer()
        sidecar.drain()
    assert len(backend.spans()) == 60


def test_rejected_batch_is_a_dead_letter_that_a_command_lists_and_sends(tmp_path, backend):
    backend.answer = lambda attempt: BAD_DATA if b"odd" in attempt.data else Answer()
    with SidecarProcess(tmp_path, forward=backend.http_url) as sidecar:
        sidecar.export(traces(span(name="odd"), span(name="beside it")))
        sidecar.export(traces(span(name="later")))
        sidecar.drain()
        assert names(backend) == ["later"]
        assert sidecar.metric("spanbrake_dead_letters_size_bytes") == 4096
        assert listed(sidecar) == [("dead_letter", "traces", "HTTP-400", 2)]
        assert "HTTP-400" in sidecar.command("queue", "list").out

        refused = sidecar.command("queue", "send", f"--forward={backend.http_url}")
        assert (refused.status, "stay on disk" in refused.err) == (1, True)
        backend.answer = Answer()
        assert "Sent 2 items" in sidecar.command("queue", "send", f"--forward={backend.http_url}").out
        assert names(backend) == ["beside it", "later", "odd"]
        assert sidecar.metric("spanbrake_dead_letters_size_bytes") == 0


@pytest.mark.parametrize("signal", ["traces", "metrics"])
def test_batch_that_keeps_failing_while_later_ones_succeed_becomes_a_dead_letter(tmp_path, backend, signal):
    def batch(number):
        return gauge(number) if signal == "metrics" else traces(span())

    poison, later = batch(0).SerializeToString(), []
    backend.answer = lambda attempt: BROKEN if attempt.data == poison else Answer()
    with SidecarProcess(tmp_path, forward=backend.http_url, prelude=QUICK_RETRIES) as sidecar:
        sidecar.post(poison, signal).raise_for_status()

        def given_up():
            later.append(batch(len(later) + 1))
            sidecar.post(later[-1], signal).raise_for_status()
            wait_for(lambda: len(backend.requests(signal)) == len(later))
            return list(tmp_path.rglob("dead-letters/*.HTTP-500"))

        wait_for(given_up)
        sidecar.drain()
    assert backend.requests(signal) == later


def test_dead_letters_are_bounded_and_make_way_only_while_other_batches_succeed(tmp_path, backend):
    backend.answer = lambda attempt: BAD_DATA if b"odd" in attempt.data else Answer()
    config = {"sidecar": {"queue": {"dead_letter_size": "8KiB"}}}
    with SidecarProcess(tmp_path, config, forward=backend.http_url, prelude=QUICK_RETRIES) as sidecar:
        for _ in range(3):
            sidecar.export(traces(span(name="odd")))
        wait_for(lambda: len(backend.attempts) > 30)
        sizes = [sidecar.metric(f"spanbrake_{name}_size_bytes") for name in ("dead_letters", "queue")]
        assert (sizes, sidecar.metric("spanbrake_forward_lost_total")) == ([8192, 4096], 0)

        wait_for(lambda: sidecar.post(traces(span())) and sidecar.metric("spanbrake_forward_lost_total") == 1)
        sidecar.drain()
        assert len(list(tmp_path.rglob("dead-letters/*"))) == 2


@both
def test_batch_that_is_too_large_is_split_until_only_a_huge_span_is_left(tmp_path, backend, protocol):
    backend.answer = lambda attempt: TOO_LARGE if len(attempt.data) > 4000 else Answer()
    spans = [span(name=f"{number:0500}") for number in range(40)]
    with SidecarProcess(tmp_path, forward=backend.url(protocol)) as sidecar:
        sidecar.export(traces(*spans[:20], span(name="x" * 5000), *spans[20:]))
        sidecar.drain()
        assert sidecar.metric("spanbrake_forward_rejected_total") == 1
    assert names(backend) == [each.name for each in spans]
    assert len(list(tmp_path.rglob("dead-letters/*-1.traces.*"))) == 1


def test_signal_that_is_not_forwarded_is_acknowledged_and_never_queued(tmp_path, backend):
    config = {"sidecar": {"forward": {"signals": ["traces"]}}}
    with SidecarProcess(tmp_path, config, forward=backend.http_url) as sidecar:
        sidecar.export(logs(record("a line")), "logs")
        sidecar.export(traces(span()))
        sidecar.drain()
    assert [attempt.signal for attempt in backend.attempts] == ["traces"]


def leave_a_queue(tmp_path, backend, **flags):
    """A sidecar with the key `old` is killed with one dead letter and one batch waiting."""
    backend.script.append(BAD_DATA)
    backend.answer = DOWN
    with SidecarProcess(tmp_path, PRICES, forward=backend.http_url, env=key("old"), **flags) as sidecar:
        sidecar.export(traces(span(name="rejected")))
        sidecar.drain()
        sidecar.export(traces(call(name="waiting")))
        sidecar.kill()
    backend.answer = lambda attempt: Answer() if attempt.headers["x-api-key"] == "new" else DOWN


def test_restart_with_a_new_key_sends_the_queue_and_keeps_the_dead_letters(tmp_path, backend):
    leave_a_queue(tmp_path, backend)
    with SidecarProcess(tmp_path, forward=backend.http_url, env=key("new")) as sidecar:
        sidecar.drain()
        assert names(backend) == ["waiting"]
        assert sidecar.metric("spanbrake_dead_letters_size_bytes") == 4096
        assert sidecar.metric("spanbrake_queue_left_behind_bytes") == 0


def test_another_projects_key_does_not_get_the_queue_though_both_have_the_default_store(tmp_path, backend):
    leave_a_queue(tmp_path, backend)
    same_user = key("other") | {"XDG_STATE_HOME": str(tmp_path / "state")}
    with SidecarProcess(tmp_path / "other", forward=backend.http_url, env=same_user) as sidecar:
        assert sidecar.metric("spanbrake_queue_left_behind_bytes") == 2 * 4096
        assert (sidecar.stop(), names(backend)) == (0, [])


@pytest.mark.heavy
def test_another_sidecars_queue_is_reported_and_sent_only_by_the_command_that_names_it(tmp_path, backend):
    leave_a_queue(tmp_path, backend, store=f"sqlite:///{tmp_path}/other.sqlite")
    send = ("queue", "send", f"--forward={backend.http_url}")
    with SidecarProcess(tmp_path, forward=backend.http_url, env=key("new")) as sidecar:
        assert sidecar.metric("spanbrake_queue_left_behind_bytes") == 2 * 4096
        assert listed(sidecar) == [("left_behind", "traces", "", 1), ("dead_letter", "traces", "HTTP-400", 1)]
        folder = sidecar.log.partition("`spanbrake queue send ")[2].split()[0]
        assert f"Sent only when named: {folder}" in sidecar.command(*send).out
        assert "elsewhere: no such folder" in sidecar.command(*send, "elsewhere").err
        assert names(backend) == []

        assert sidecar.command(*send, folder).status == 0
        assert names(backend) == ["rejected", "waiting"]
        wait_for(lambda: sidecar.metric("spanbrake_queue_left_behind_bytes") == 0)
