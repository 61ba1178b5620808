"""Archives to publish, and HTTP and FTP servers on the loopback address that misbehave on request."""

import contextlib
import io
import socket
import socketserver
import tarfile
import time
import zipfile
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler

PAGE = b"\n<!DOCTYPE html><html>This page has moved.</html>"


def tar(files, mode="w:gz"):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode=mode) as archive:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            if isinstance(content, str):
                member.type, member.linkname, content = tarfile.SYMTYPE, content, b""
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return buffer.getvalue()


def files_in(folder, hidden=True):
    """Every file but the receipts and locks, so that a leftover archive shows."""
    paths = [p for p in folder.rglob("*") if p.is_file() and p.name not in ("receipt.json", "lock")]
    return {
        path.relative_to(folder).as_posix(): path.read_bytes()
        for path in paths
        if hidden or ".downloads" not in path.parts
    }


def flipped(content):
    middle = len(content) // 2
    return content[:middle] + bytes([content[middle] ^ 1]) + content[middle + 1 :]


def zipped(files):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return buffer.getvalue()


class Server(socketserver.ThreadingTCPServer):
    """Serves `files`. Each transfer takes the next of `cuts`, and breaks off after that many bytes."""

    def __init__(self, scheme):
        super().__init__(("127.0.0.1", 0), {"http": HttpHandler, "ftp": FtpHandler}[scheme])
        self.address = f"{scheme}://127.0.0.1:{self.server_address[1]}"
        self.files, self.asked, self.cuts, self.sent = {}, [], [], 0
        self.date, self.etag, self.resuming, self.busy = 1e9, None, "works", 0
        self.after_cut = lambda: None

    def body(self, content, start):
        """What to send, and whether that is all."""
        body = content[0 if self.resuming == "pretended" else start :][: len(content) - start]
        if cut := bool(self.cuts):
            body = body[: self.cuts.pop(0)]
            self.after_cut()
        self.sent += len(body)
        return body, not cut

    def is_busy(self):
        self.busy -= 1
        return self.busy >= 0

    def handle_error(self, *_):
        """Clients hang up on purpose."""


class HttpHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        server = self.server
        server.asked.append(name := self.path.lstrip("/"))
        content = server.files.get(name)
        start = 0 if server.resuming == "absent" else int(self.headers.get("Range", "bytes=0-")[6:-1])
        if server.is_busy():
            self.send_error(503)
        elif content is None:
            self.send_error(404)
        elif callable(content):
            content(self)
        elif isinstance(content, str):
            self.send(b"", 0, 302, Location=content)
        elif start and start >= len(content):
            self.send_error(416)
        else:
            headers = {"Last-Modified": server.date and formatdate(server.date, usegmt=True), "ETag": server.etag}
            headers["Content-Range"] = start and f"bytes {start}-{len(content) - 1}/{len(content)}"
            self.send(server.body(content, start)[0], len(content) - start, 206 if start else 200, **headers)

    def send(self, content, size, status=200, **headers):
        self.send_response(status)
        self.send_header("Content-Length", str(size))
        for name in filter(headers.get, headers):
            self.send_header(name, headers[name])
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *_):
        pass


class FtpHandler(socketserver.StreamRequestHandler):
    disable_nagle_algorithm = True

    def handle(self):
        server, start = self.server, 0
        if server.is_busy():
            return self.say("421 Too many users")
        self.say("220 Ready")
        with socket.create_server(("127.0.0.1", 0)) as listener:
            for line in self.rfile:
                command, _, name = line.decode().strip().partition(" ")
                content = server.files.get(name)
                if command == "EPSV":
                    self.say(f"229 Passive (|||{listener.getsockname()[1]}|)")
                elif command in ("SIZE", "MDTM", "RETR") and content is None:
                    self.say("550 No such file")
                elif command == "SIZE":
                    self.say(f"213 {len(content)}")
                elif command == "MDTM" and server.date:
                    self.say(time.strftime("213 %Y%m%d%H%M%S", time.gmtime(server.date)))
                elif command == "REST" and server.resuming != "absent":
                    start = int(name)
                    self.say("350 Restarting")
                elif command == "RETR":
                    server.asked.append(name)
                    self.say("150 Sending")
                    body, is_whole = server.body(content, start)
                    with listener.accept()[0] as data, contextlib.suppress(ConnectionError):
                        data.sendall(body)
                    self.say("226 Done" if is_whole else "426 Aborted")
                else:
                    replies = {"USER": "230 In", "PWD": '257 "/"', "TYPE": "200 Binary", "QUIT": "221 Bye"}
                    self.say(replies.get(command, "502 Not implemented"))
        return None

    def say(self, reply):
        self.wfile.write(f"{reply}\r\n".encode())
