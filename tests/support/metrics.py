"""Reading metrics as Prometheus would."""

import http.client
import subprocess
from contextlib import closing, suppress

from prometheus_client.parser import text_string_to_metric_families

from support.commands import RTNFS, assert_no_report, rtnfs
from support.server import HOST, reserve_ports
from support.waiting import wait_until


class Scrape:
    """One reading. scrape(name, **labels) sums the samples of rtnfs_NAME that have those labels."""

    def __init__(self, text):
        self.text = text
        families = list(text_string_to_metric_families(text))
        self.samples = [sample for family in families for sample in family.samples]
        self.series = {(s.name, *sorted(s.labels.items())) for s in self.samples}
        assert len(self.series) == len(self.samples), "a series comes twice"
        assert len({family.name for family in families}) == len(families), "a family is split"
        assert all(family.documentation and family.type != "unknown" for family in families)

    def values(self, name, **labels):
        named = (sample for sample in self.samples if sample.name == f"rtnfs_{name}")
        return [sample.value for sample in named if labels.items() <= sample.labels.items()]

    def __call__(self, name, **labels):
        values = self.values(name, **labels)
        assert values, f"there is no rtnfs_{name} with {labels}"
        return sum(values)

    def since(self, earlier):
        """Give a function like this one, of how much each has risen."""
        return lambda name, **labels: self(name, **labels) - earlier(name, **labels)


def of_mount(*paths):
    return Scrape(rtnfs("metrics", *paths).stdout)


def of_server(server):
    return Scrape(rtnfs("server", "metrics", server.dir).stdout)


class Exporter:
    """rtnfs with these arguments, listening at `port`."""

    def __init__(self, *arguments):
        self.port, self._claim = reserve_ports()
        command = [RTNFS, *arguments, "--listen", f"{HOST}:{self.port}"]
        self.process = subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
        )
        assert "serving" in self.process.stderr.readline()
        wait_until(self._answers)

    def _answers(self):
        with suppress(ConnectionError):
            return self.request("/")
        assert self.process.poll() is None, self.process.stderr.read()
        return False

    def request(self, path="/metrics", method="GET"):
        """Give the response and its body."""
        with closing(http.client.HTTPConnection(HOST, self.port, timeout=30)) as connection:
            connection.request(method, path)
            response = connection.getresponse()
            return response, response.read().decode()

    def scrape(self):
        response, text = self.request()
        assert response.status == 200
        assert response.getheader("Content-Type").startswith("text/plain; version=0.0.4")
        return Scrape(text)

    def stop(self, code=0):
        """End it, unless it has ended, and give what it logged."""
        with self._claim:
            self.process.terminate()
            _, log = self.process.communicate(timeout=30)
        assert_no_report(log, "the exporter")
        assert self.process.returncode == code, log
        return log

    def close(self):
        if not self.process.stderr.closed:
            self.stop()
