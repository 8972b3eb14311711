"""Tables on a web server of the test's own, on the loopback address."""

import base64
import gzip
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from metricfit import InputError
from tests.io.tables import as_text, assert_holds, customers, fit, read

BODIES = {"csv": as_text(customers()).encode(), "parquet": customers().to_parquet()}


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def log_message(self, *arguments):
        pass

    def do_HEAD(self):
        self.do_GET()

    def do_GET(self):
        self.server.requests.append(self.path)
        _, how, format = self.path.partition("?")[0].split("/")
        body, status, headers = BODIES[format], int(how) if how.isdecimal() else 200, {"Connection": "close"}
        if (
            how == "login"
            and self.headers["Authorization"] != "Basic " + base64.b64encode(b"me:a@b").decode()
        ):
            status = 401
        if how == "gzip":
            body, headers["Content-Encoding"] = gzip.compress(body), "gzip"
        if how == "ranges" and (asked := re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers["Range"] or "")):
            start, stop = int(asked[1]), min(int(asked[2] or len(body)) + 1, len(body))
            status, headers["Content-Range"] = 206, f"bytes {start}-{stop - 1}/{len(body)}"
            body = body[start:stop]
        if how.startswith("chunked"):
            headers["Transfer-Encoding"] = "chunked"
            body = b"%x\r\n%b\r\n" % (len(body), body) + b"0\r\n\r\n" * (how == "chunked")
        else:
            headers["Content-Length"] = str(len(body) + 100 * (how == "short"))
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body * (self.command == "GET"))


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as running:
        running.requests, running.url = [], f"http://127.0.0.1:{running.server_port}"
        threading.Thread(target=running.serve_forever, args=(0.01,), daemon=True).start()
        yield running
        running.shutdown()


@pytest.mark.parametrize("format", BODIES)
@pytest.mark.parametrize("how", ["plain", "chunked", "gzip"])
def test_a_server_without_ranges_is_read_once(server, frame, how, format):
    model = fit(f"{server.url}/{how}/{format}?token=a b")
    assert model.decision_function(frame).tolist() == fit(frame).decision_function(frame).tolist()
    assert len(server.requests) == 1


@pytest.mark.parametrize("format", BODIES)
def test_a_server_with_ranges(server, frame, format):
    assert_holds(read(f"{server.url}/ranges/{format}"), frame)


def test_several_addresses_and_a_login(server, frame):
    urls = [f"{server.url}/plain/csv", f"{server.url}/login/csv".replace("//", "//me:a%40b@")]
    assert read(urls).y.tolist() == frame.y.tolist() * 2


@pytest.mark.parametrize("status", [401, 403, 404, 500])
def test_a_refusal_is_reported_as_such(server, status):
    with pytest.raises(InputError, match=f"the server answered {status}"):
        read(f"{server.url}/{status}/csv")


@pytest.mark.parametrize("how", ["short", "chunked-and-cut"])
def test_a_reply_that_breaks_off_is_an_error(server, how):
    with pytest.raises(InputError, match="truncated"):
        read(f"{server.url}/{how}/csv")
