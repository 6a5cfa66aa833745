"""The queue's files and folders."""

import shutil
from contextlib import ExitStack
from pathlib import Path

import pytest
from rig.batches import gauge, span, traces
from rig.sidecar import SidecarProcess
from spanbrake.collector.otlp import EncodedRequest
from spanbrake.collector.sidecar import Sidecar, StartError
from spanbrake.collector.sidecar.errors import RefusalError
from spanbrake.collector.sidecar.forwarding import Destination, QueueOwner
from spanbrake.collector.sidecar.forwarding.disk_queue import DiskQueue
from spanbrake.collector.sidecar.forwarding.files import read_request
from spanbrake.collector.sidecar.forwarding.folders import claim_folder

# Release 0.1.0 left this queue for a backend that was down.
(FORMAT_1,) = (Path(__file__).parents[2] / "data/formats/queue-1").iterdir()
FORMAT_1_KEY = {"SPANBRAKE_FORWARD_HEADERS": "x-api-key=sample"}
SAMPLE_NAME, SAMPLE = "01800000000000000000-1.traces.v1", bytes.fromhex("45bc31553461524c72657175657374")


class Running(DiskQueue):
    """A queue as a starting sidecar claims it."""

    def __init__(self, directory, key="a", store="store", port=0, capacity=10**6):
        self._locks = ExitStack()
        super().__init__(claim_folder(directory / key, QueueOwner(store, str(port)), self._locks), capacity)

    def add(self, *requests, signal="traces"):
        self.put(signal, [EncodedRequest(data, 1) for data in requests])
        return self

    def stop(self):
        self._locks.close()

    def empty(self):
        found = []
        while self.size:
            file = self.take("traces")
            found.append(read_request(self.folder / file.name))
            self.remove(file)
        return found


def test_queue_of_the_first_release_is_found_and_sent(tmp_path, backend):
    port = FORMAT_1.name.split("-")[1]
    assert Destination(f"http://127.0.0.1:{port}", FORMAT_1_KEY).folder_name() == FORMAT_1.name
    folder = Destination(backend.http_url, FORMAT_1_KEY).folder_name()
    shutil.copytree(FORMAT_1, tmp_path / "state/spanbrake/queue" / folder)
    with SidecarProcess(tmp_path, forward=backend.http_url, env=FORMAT_1_KEY) as sidecar:
        assert sidecar.stop() == 0
    assert [each.name for each in backend.spans()] == ["chat", "GET /"]
    assert [each.body.string_value for each in backend.items("logs")] == ["a log line"]
    assert backend.requests("metrics") == [gauge(7)]


def test_newer_format_is_refused_by_name_and_left_untouched(tmp_path):
    (tmp_path / "a/0").mkdir(parents=True)
    (file := tmp_path / "a/0" / SAMPLE_NAME.replace("v1", "v2")).write_bytes(b"future")
    with pytest.raises(StartError, match=rf"{file.name}: queued by a newer spanbrake"):
        Running(tmp_path)
    assert file.read_bytes() == b"future"


def test_what_stopped_sidecars_left_is_taken_over_in_order_but_not_a_running_ones(tmp_path):
    first, second, running = (Running(tmp_path) for _ in range(3))
    for queue, data in ((second, b"1"), (first, b"2"), (running, b"mine"), (second, b"3")):
        queue.add(data)
    (first.folder / f"{SAMPLE_NAME}.draft").write_bytes(b"never acknowledged")
    first.stop()
    second.stop()
    assert Running(tmp_path).empty() == [b"1", b"2", b"3"]
    assert running.empty() == [b"mine"]
    assert list(tmp_path.glob("a/*/*")) == []


def test_files_of_one_name_in_two_folders_both_survive(tmp_path):
    for folder, time in (("0", 0), ("0", 1), ("1", 0), ("2", 0)):
        (tmp_path / "a" / folder).mkdir(parents=True, exist_ok=True)
        (tmp_path / "a" / folder / f"{time:020d}-1.traces.v1").write_bytes(SAMPLE)
    assert Running(tmp_path).empty() == [b"request"] * 4


def test_queue_follows_its_sidecar_through_several_keys_and_back(tmp_path):
    for key in "abca":
        Running(tmp_path, key).add(key.encode()).stop()
    assert Running(tmp_path, "d").empty() == [b"a", b"b", b"c", b"a"]


def test_new_key_sends_the_only_stopped_queue_even_from_another_port(tmp_path):
    Running(tmp_path, "a", port=1).add(b"a").stop()
    assert Running(tmp_path, "b", port=2).empty() == [b"a"]


def test_new_key_takes_no_queue_that_is_running_or_has_another_store(tmp_path):
    running = Running(tmp_path, "a").add(b"a")
    Running(tmp_path, "b", store="other").add(b"b").stop()
    assert Running(tmp_path, "c").empty() == []
    assert running.empty() == [b"a"]


@pytest.mark.parametrize(
    ("key", "port", "sent"), [("b", 1, [b"b"]), ("new", 1, [b"a"]), ("new", 2, [b"b"]), ("new", 3, [])]
)
def test_sidecars_that_share_a_store_are_told_apart_by_their_key_and_then_their_port(
    tmp_path, key, port, sent
):
    for queue in [Running(tmp_path, "a", port=1).add(b"a"), Running(tmp_path, "b", port=2).add(b"b")]:
        queue.stop()
    assert Running(tmp_path, key, port=port).empty() == sent


def test_sidecars_identity_outlasts_every_credential_but_no_address():
    def identity(url, store):
        return Destination(url, {}).identity_with(store)

    before = identity("https://me:one@backend/otlp?key=1", "redis://:one@store:6379/0")
    assert before == identity("https://me:two@backend/otlp?key=2", "redis://:two@store:6379/0")
    assert before != identity("https://backend/other", "redis://store:6379/0")
    assert before != identity("https://backend/otlp", "redis://store:6379/1")


def test_parts_of_a_request_go_in_together_or_not_at_all(tmp_path):
    queue = Running(tmp_path, capacity=3 * 4096).add(b"a", b"b")
    with pytest.raises(RefusalError, match=r"queue\.size"):
        queue.add(b"c", b"d")
    assert queue.empty() == [b"a", b"b"]


def test_empty_queue_takes_a_request_larger_than_itself(tmp_path):
    assert Running(tmp_path, capacity=1024).add(bytes(10_000)).empty() == [bytes(10_000)]


def test_logs_and_metrics_that_the_backend_never_takes_leave_room_for_traces(tmp_path):
    queue = Running(tmp_path, capacity=8 * 4096)
    for signal, fitting in (("logs", 4), ("metrics", 2), ("traces", 2)):
        for _ in range(fitting):
            queue.add(b"x", signal=signal)
        with pytest.raises(RefusalError, match=f"no room for more {signal}"):
            queue.add(b"x", signal=signal)


def test_damaged_file_is_reported_and_the_rest_are_sent(tmp_path, backend, caplog):
    queue = Running(tmp_path, Destination(backend.http_url, {}).folder_name())
    queue.add(*(traces(span(name=name)).SerializeToString() for name in ("damaged", "sound"))).stop()
    file = min(queue.folder.iterdir())
    file.write_bytes(file.read_bytes().replace(b"damaged", b"dAmaged"))
    with Sidecar({"sidecar": {"queue": {"directory": tmp_path}}}, "memory", backend.http_url, environment={}):
        pass
    assert [each.name for each in backend.spans()] == ["sound"]
    assert f"{file.name} is damaged" in caplog.text


def test_folder_that_cannot_be_made_is_named_with_the_way_out(tmp_path, backend):
    (tmp_path / "file").touch()
    config = {"sidecar": {"queue": {"directory": tmp_path / "file/queue"}}}
    with (
        pytest.raises(StartError, match=r"file/queue.*Not a directory; set sidecar.queue.directory"),
        Sidecar(config, "memory", backend.http_url, environment={}),
    ):
        pass
