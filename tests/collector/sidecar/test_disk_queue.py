import pytest
from rig.batches import span, traces
from spanbrake.collector.sidecar import Sidecar, StartError
from spanbrake.collector.sidecar.destination import Destination
from spanbrake.collector.sidecar.disk_queue import DiskQueue
from spanbrake.collector.sidecar.errors import RefusalError

# The first format, byte for byte: every later release must send a file like this.
SAMPLE_NAME, SAMPLE = "01800000000000000000-1.traces.v1", bytes.fromhex("45bc31553461524c72657175657374")


def empty(queue):
    found = []
    while queue.size:
        found.append(queue.read(entry := queue.take("traces")))
        queue.remove(entry)
    return found


def test_first_format_is_still_read(tmp_path):
    (tmp_path / "0").mkdir()
    (tmp_path / "0" / SAMPLE_NAME).write_bytes(SAMPLE)
    assert empty(DiskQueue(tmp_path, 10**6)) == [b"request"]


def test_newer_format_is_refused_by_name_and_left_untouched(tmp_path):
    (tmp_path / "0").mkdir()
    (file := tmp_path / "0" / SAMPLE_NAME.replace("v1", "v2")).write_bytes(b"future")
    with pytest.raises(StartError, match=rf"{file.name}: queued by a newer spanbrake"):
        DiskQueue(tmp_path, 10**6)
    assert file.read_bytes() == b"future"


def test_what_stopped_sidecars_left_is_adopted_in_order_but_not_a_running_ones(tmp_path):
    first, second, running = (DiskQueue(tmp_path, 10**6) for _ in range(3))
    for queue, data in ((second, b"1"), (first, b"2"), (running, b"mine"), (second, b"3")):
        queue.put("traces", [(data, 1)])
    (first.folder / f"{SAMPLE_NAME}.draft").write_bytes(b"never acknowledged")
    first.close()
    second.close()
    assert empty(DiskQueue(tmp_path, 10**6)) == [b"1", b"2", b"3"]
    assert empty(running) == [b"mine"]
    assert list(tmp_path.glob("*/*")) == []


def test_files_of_one_name_in_two_folders_both_survive(tmp_path):
    for folder, time in (("0", 0), ("0", 1), ("1", 0), ("2", 0)):
        (tmp_path / folder).mkdir(exist_ok=True)
        (tmp_path / folder / f"{time:020d}-1.traces.v1").write_bytes(SAMPLE)
    assert empty(DiskQueue(tmp_path, 10**6)) == [b"request"] * 4


def test_parts_of_a_request_go_in_together_or_not_at_all(tmp_path):
    queue = DiskQueue(tmp_path, 3 * 4096)
    queue.put("traces", [(b"a", 1), (b"b", 1)])
    with pytest.raises(RefusalError, match=r"queue\.size"):
        queue.put("traces", [(b"c", 1), (b"d", 1)])
    assert empty(queue) == [b"a", b"b"]


def test_empty_queue_takes_a_request_larger_than_itself(tmp_path):
    queue = DiskQueue(tmp_path, 1024)
    queue.put("traces", [(bytes(10_000), 1)])
    assert empty(queue) == [bytes(10_000)]


def test_damaged_file_is_reported_and_the_rest_are_sent(tmp_path, backend, caplog):
    queue = DiskQueue(tmp_path / Destination(backend.http_url, {}).folder_name(), 10**6)
    for name in ("damaged", "sound"):
        queue.put("traces", [(traces(span(name=name)).SerializeToString(), 1)])
    queue.close()
    file = min(queue.folder.iterdir())
    file.write_bytes(file.read_bytes().replace(b"damaged", b"dAmaged"))
    with Sidecar({"sidecar": {"queue": {"directory": tmp_path}}}, "memory", backend.http_url, environment={}):
        pass
    assert [each.name for each in backend.spans()] == ["sound"]
    assert f"{file.name} is damaged" in caplog.text


def test_folder_that_cannot_be_made_is_named_with_the_way_out(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(StartError, match=r"file/queue: .*Not a directory; set sidecar.queue.directory"):
        DiskQueue(tmp_path / "file/queue", 10**6)
