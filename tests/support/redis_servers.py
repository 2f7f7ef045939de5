"""Real Redis and Valkey servers: plain, with TLS, and as a Cluster."""

import signal
import subprocess
from contextlib import ExitStack, closing, contextmanager, suppress

import redis

from .background import eventually, free_port
from .servers import program


class RedisServer:
    """It keeps its data over a restart only after `client.save()`."""

    def __init__(self, folder, *options, name="redis-server"):
        self.port = free_port()
        self.url = f"redis://127.0.0.1:{self.port}"
        self.folder = folder / f"redis-{self.port}"
        self.folder.mkdir()
        self._command = [program(name), "--bind", "127.0.0.1", "--port", self.port, "--save", "", *options]
        self.client = redis.Redis("127.0.0.1", self.port, retry=None)
        self.start()

    def start(self):
        with (self.folder / "log").open("ab") as log:
            self.process = subprocess.Popen(list(map(str, self._command)), cwd=self.folder, stdout=log, stderr=log)
        eventually(self._answers, 30)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def close(self):
        self.client.close()
        self.kill()

    @contextmanager
    def hung(self):
        self.process.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self.process.send_signal(signal.SIGCONT)

    def _answers(self):
        assert self.process.poll() is None, (self.folder / "log").read_text()
        with suppress(redis.ConnectionError):
            return self.client.ping()
        return False


@contextmanager
def redis_cluster(folder):
    """Yields three primaries that share the slots."""
    with ExitStack() as stack:
        bus_ports = [free_port() for _ in range(3)]
        nodes = [
            stack.enter_context(closing(RedisServer(folder, "--cluster-enabled", "yes", "--cluster-port", port)))
            for port in bus_ports
        ]
        for node, slots in zip(nodes, [(0, 5460), (5461, 10922), (10923, 16383)], strict=True):
            node.client.execute_command("CLUSTER", "ADDSLOTSRANGE", *slots)
            node.client.execute_command("CLUSTER", "MEET", "127.0.0.1", nodes[0].port, bus_ports[0])
        eventually(lambda: all(b"cluster_state:ok" in n.client.execute_command("CLUSTER", "INFO") for n in nodes), 60)
        yield nodes


def tls_server(folder):
    """Returns the server, the address of its TLS port, and its certificate."""
    key, certificate, port = folder / "key.pem", folder / "certificate.pem", free_port()
    request = "req -x509 -newkey rsa:2048 -nodes -days 2 -subj /CN=localhost -addext subjectAltName=IP:127.0.0.1"
    subprocess.run(
        [program("openssl"), *request.split(), "-keyout", key, "-out", certificate], check=True, capture_output=True
    )
    files = ["--tls-cert-file", certificate, "--tls-key-file", key, "--tls-auth-clients", "no"]
    return RedisServer(folder, "--tls-port", port, *files), f"rediss://127.0.0.1:{port}", certificate
