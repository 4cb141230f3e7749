"""HTTP and RTSP servers on loopback, which can stall or drop a connection."""

import base64
import contextlib
import re
import socketserver
import struct
import threading
from http.server import BaseHTTPRequestHandler

LOGIN = "admin:hunter2"
_AUTHORISATION = "Basic " + base64.b64encode(LOGIN.encode()).decode()


class _Server(socketserver.ThreadingTCPServer):
    daemon_threads = True

    def verify_request(self, *_):
        self.connections += 1
        return True

    def handle_error(self, *_):
        """The reader hangs up when it likes."""


@contextlib.contextmanager
def serving(handler, tls=None, **settings):
    """`ending` is "stall" or "drop"; by default all is sent."""
    with _Server(("127.0.0.1", 0), handler) as server:
        vars(server).update({"ending": None, "connections": 0}, **settings)
        server.closing, server.host = threading.Event(), f"127.0.0.1:{server.server_address[1]}"
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.closing.set()
            server.shutdown()


class Http(BaseHTTPRequestHandler):
    """Serves the files of `folder`; with an `ending`, their first two thirds."""

    def do_GET(self):
        path = self.server.folder / self.path.partition("?")[0].lstrip("/")
        if self.headers["Authorization"] != _AUTHORISATION:
            return self._begin(401, {"WWW-Authenticate": 'Basic realm="videos"'})
        if not path.is_file():
            return self._begin(404, {})
        data, start = path.read_bytes(), int(re.search(r"\d+", self.headers["Range"] or "0")[0])
        span = f"bytes {start}-{len(data) - 1}/{len(data)}"
        self._begin(206, {"Content-Range": span, "Content-Length": len(data) - start})
        self.wfile.write(data[start : len(data) * 2 // 3 if self.server.ending else None])
        if self.server.ending == "stall":
            self.server.closing.wait()

    def _begin(self, status, headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()

    def log_message(self, *_):
        pass


class Rtsp(socketserver.StreamRequestHandler):
    """Sends `frames`, each a time in 25ths of a second and H.264, inside the connection.

    Without an `ending` it states their duration, as for a recording.
    """

    def handle(self):
        while request := self._request():
            method, sequence = request.split()[0], re.search(r"CSeq: (\d+)", request)[1]
            status, headers, body = "200 OK", "Session: 1\r\n", ""
            if _AUTHORISATION not in request:
                status, headers = "401 Unauthorized", 'WWW-Authenticate: Basic realm="camera"\r\n'
            elif method == "DESCRIBE":
                end = "" if self.server.ending else (self.server.frames[-1][0] + 1) / 25
                body = f"v=0\r\ns=-\r\nt=0 0\r\na=range:npt=0-{end}\r\nm=video 0 RTP/AVP 96\r\n"
                body += "a=rtpmap:96 H264/90000\r\na=control:video\r\n"
            elif method == "SETUP":
                headers += "Transport: RTP/AVP/TCP;unicast;interleaved=0-1\r\n"
            reply = f"RTSP/1.0 {status}\r\nCSeq: {sequence}\r\n{headers}"
            self.wfile.write(f"{reply}Content-Length: {len(body)}\r\n\r\n{body}".encode())
            if method == "PLAY":
                self._play()
                if self.server.ending == "stall":
                    self.server.closing.wait()
                return

    def _request(self):
        lines = []
        while (line := self.rfile.readline()).strip():
            lines.append(line.decode("latin-1"))
        return "".join(lines)

    def _play(self):
        sequence = 0
        for tick, data in self.server.frames:
            units = [unit.rstrip(b"\0") for unit in data.split(b"\0\0\1")[1:]]
            for unit in units:
                sequence, marker = sequence + 1, 0x80 * (unit is units[-1])
                header = struct.pack(">BBHII", 0x80, 96 | marker, sequence, 3600 * tick + 7, 1)
                self.wfile.write(struct.pack(">cBH", b"$", 0, 12 + len(unit)) + header + unit)
