"""A real Valkey (or Redis) server, which can be stopped and started again with its data, and a cluster."""

import subprocess
from contextlib import ExitStack, contextmanager, suppress
from itertools import permutations

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from .programs import free_port, need, wait_for


class Valkey:
    """`with Valkey(tmp_path) as server`, then `server.url`. `options` go on the server's command line."""

    def __init__(self, folder, *options, password=None):
        self.port = free_port()
        self.url = f"redis://{f':{password}@' if password else ''}127.0.0.1:{self.port}"
        self.client = redis.Redis("127.0.0.1", self.port, password=password, retry=Retry(NoBackoff(), 1))
        self.process = None
        self._log = folder / "valkey.log"
        self._command = [
            need("valkey-server", "redis-server"),
            *("--bind", "127.0.0.1", "--port", self.port, "--dir", folder, "--logfile", self._log),
            *("--save", "", "--appendonly", "yes", "--appendfsync", "always"),
            *(("--requirepass", password) if password else ()),
            *options,
        ]

    def start(self):
        self.process = subprocess.Popen([str(part) for part in self._command])
        wait_for(self._answers)

    def stop(self):
        """As a crash would. All that the server acknowledged is on disk."""
        if self.process:
            self.process.kill()
            self.process.wait()
        self.client.connection_pool.disconnect()

    def restart(self):
        self.stop()
        self.start()

    def _answers(self):
        assert self.process.poll() is None, self._log.read_text()
        with suppress(redis.ConnectionError):
            return self.client.ping()

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()


def follow(replica, primary):
    """Wait until `replica` has all that `primary` has."""
    wait_for(lambda: replica.client.info("replication").get("master_link_status") == "up")
    offset = primary.client.info("replication")["master_repl_offset"]
    wait_for(lambda: replica.client.info("replication")["master_repl_offset"] >= offset)


@contextmanager
def cluster(folder, key):
    """Three primaries and a replica of the first, which holds `key`. All four servers, the replica last."""
    with ExitStack() as stack:
        servers, buses = [], []
        for number in range(4):
            (folder / f"node{number}").mkdir()
            buses.append(free_port())
            options = (
                *("--cluster-enabled", "yes", "--cluster-port", buses[-1], "--cluster-node-timeout", 1000),
                *("--appendonly", "no", "--repl-diskless-sync-delay", 0),
            )
            servers.append(stack.enter_context(Valkey(folder / f"node{number}", *options)))
        clients = [server.client for server in servers]
        slot = clients[0].execute_command("CLUSTER KEYSLOT", key)
        for number, client in enumerate(clients[:3]):
            third = [
                (slot + number * 5462 + each) % 16384 for each in range(min(5462, 16384 - number * 5462))
            ]
            client.execute_command("CLUSTER ADDSLOTS", *third)
            client.execute_command("CLUSTER SET-CONFIG-EPOCH", number + 1)

        def have_met(one, other):
            """A node gives up a handshake after a second, so a stall calls for another."""
            nodes, name = clients[one].cluster("nodes").values(), clients[other].cluster("myid").decode()
            if not (known := name in [node["node_id"] for node in nodes]):
                clients[one].execute_command("CLUSTER MEET", "127.0.0.1", servers[other].port, buses[other])
            return known

        wait_for(lambda: sum(have_met(*pair) for pair in permutations(range(4), 2)) == 12)
        wait_for(lambda: all(each.cluster("info")["cluster_state"] == "ok" for each in clients))
        clients[3].execute_command("CLUSTER REPLICATE", clients[0].execute_command("CLUSTER MYID"))
        follow(servers[3], servers[0])
        wait_for(lambda: all(each.cluster("replicas", clients[0].cluster("myid")) for each in clients))
        yield servers
