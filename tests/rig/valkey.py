"""A real Valkey (or Redis) server, which can be stopped and started again with its data."""

import subprocess
from contextlib import suppress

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
