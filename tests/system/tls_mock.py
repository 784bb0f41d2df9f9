"""An HTTPS server on 8443 for the tests of request rules and secrets. It logs each head to tls.log.

    /git/...      git's smart protocol, for the user "git" with the password TOKEN
    /echo?HOW     the request's head comes back, in the way that HOW names
    /events       one server-sent event, and a second once a line has been uploaded
    /socket       a WebSocket that sends the Authorization field in two fragments, then echoes
    /stored?HOW   a file with that password in it, also in ranges, under any status that HOW gives
    /zeros/N      N bytes
    anything else the length and the SHA-256 of the body
"""

import base64
import gzip
import hashlib
import os
import socketserver
import ssl
import subprocess
import sys
import threading
from urllib.parse import quote, unquote

TOKEN = sys.argv[1]
CONTEXT = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
CONTEXT.load_cert_chain("site.pem", "site.key")


def chunk(data):
    return b"%x\r\n%s\r\n" % (len(data), data)


class Https(socketserver.StreamRequestHandler):
    def setup(self):
        self.request = CONTEXT.wrap_socket(self.request, server_side=True)
        super().setup()

    def handle(self):
        while head := b"".join(iter(lambda: self.rfile.readline() or b"\r\n", b"\r\n")):
            with open("tls.log", "ab") as log:
                log.write(head + b"\n")
            self.head = head
            self.method, target = head.decode().split()[:2]
            self.path, _, self.query = target.partition("?")
            pairs = (line.partition(": ") for line in head.decode().splitlines()[1:])
            self.fields = {name.lower(): value for name, _, value in pairs}
            if "expect" in self.fields:
                self.wfile.write(b"HTTP/1.1 100 Continue\r\n\r\n")
            getattr(self, "serve_" + self.path.split("/")[1], self.digest)()

    def pieces(self):
        yield self.rfile.read(int(self.fields.get("content-length", 0)))
        while "transfer-encoding" in self.fields:
            size = int(self.rfile.readline(), 16)
            yield self.rfile.read(size + 2)[:-2]
            if not size:
                return

    def answer(self, body, fields=b"", status=b"200 OK"):
        head = b"HTTP/1.1 %s\r\n%sContent-Length: %d\r\n\r\n" % (status, fields, len(body))
        self.wfile.write(head + (b"" if self.method == "HEAD" else body))

    def start_chunks(self):
        self.wfile.write(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n")

    def digest(self):
        body = b"".join(self.pieces())
        self.answer(f"{len(body)} {hashlib.sha256(body).hexdigest()}\n".encode())

    def serve_zeros(self):
        self.answer(bytes(int(self.path.split("/")[2])))

    def serve_stored(self):
        whole = b"." * 100 + TOKEN.encode() + b"," * 100
        start, dash, stop = self.fields.get("range", "").removeprefix("bytes=").partition("-")
        if not dash:
            return self.answer(whole)
        first = int(start) if start else max(len(whole) - int(stop), 0)
        part = whole[first:int(stop) + 1 if start and stop else None]
        if not part:
            return self.answer(b"no", b"Content-Range: bytes */%d\r\n" % len(whole), b"416 No")
        if self.query.isdigit():
            return self.answer(part, b"", self.query.encode() + b" Cut")
        first, part = {"late": (105, whole[105:]), "short": (first, whole[first:120])}.get(
            self.query, (first, part))
        digest = hashlib.md5(part).hexdigest().encode()
        fields = b'Content-Range: bytes %d-%d/%d\r\nContent-MD5: %s\r\nETag: "%s"\r\n' % (
            first, first + len(part) - 1, len(whole), digest, digest)
        self.answer(part[:120 - first] if self.query == "cut" else part, fields, b"206 Part")

    def serve_echo(self):
        how, head = self.query.partition("&")[0], self.head
        credentials = self.fields.get("authorization", "").encode()
        if how == "chunks":
            self.start_chunks()
            for byte in head:
                self.wfile.write(chunk(bytes([byte])))
            self.wfile.write(b"0\r\nEcho: %s\r\n\r\n" % credentials)
        elif how == "until-close":
            self.wfile.write(b"HTTP/1.0 200 OK\r\n\r\n" + head)
            self.request.shutdown(2)
        elif how == "cut":
            self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: 999\r\n\r\n" + credentials[:-1])
            self.request.shutdown(2)
        elif how == "gzip" or "gzip" in self.fields.get("accept-encoding", ""):
            self.answer(gzip.compress(head), b"Content-Encoding: gzip\r\n")
        elif how == "utf-16":
            self.answer(head.decode().encode(how), b"Content-Type: text/plain; %s\r\n"
                        % self.fields.get("accept-parameters", "charset=UTF-16").encode())
        elif how == "part":
            self.answer(credentials[:9], b"Content-Range: bytes 0-8/*\r\n", b"206 Part")
        elif how == "parts":
            self.answer(credentials[:9], b"Content-Type: multipart/byteranges\r\n", b"206 Parts")
        elif how == "redirect":
            self.wfile.write(b"HTTP/1.1 103 %s\r\n\r\n" % credentials)
            self.answer(b"", b"Location: /next?%s\r\n" % self.query.encode(), b"302 " + credentials)
        else:
            self.answer({"base64": base64.b64encode(b"x" + credentials),
                         "upper": credentials.upper(),
                         "title": credentials.title(),
                         "quoted": quote(credentials).encode(),
                         "twice": quote(self.query).encode(),
                         "html": credentials.replace(b"=", b"&#61;"),
                         "decoded": unquote(self.query).encode(),
                         "json": credentials.replace(b'"', b'\\"').replace(b"/", b"\\/")}
                        .get(how, head))

    def serve_events(self):
        self.start_chunks()
        self.wfile.write(chunk(b"data: first\n\n"))
        for piece in (piece for piece in self.pieces() if piece):
            self.wfile.write(chunk(b"data: %s\n\n" % piece))
        self.wfile.write(chunk(b""))

    def serve_socket(self):
        text = self.fields.get("authorization", "").encode()
        self.wfile.write(b"HTTP/1.1 101 Switching Protocols\r\nUpgrade: websocket\r\n\r\n")
        for start, part in (0x01, text[:12]), (0x89, text), (0x80, text[12:]):
            self.wfile.write(bytes([start, len(part)]) + part)
        while header := self.rfile.read(6):
            masked = self.rfile.read(header[1] & 127)
            self.wfile.write(bytes([header[0], len(masked)])
                             + bytes(byte ^ header[2 + i % 4] for i, byte in enumerate(masked)))

    def serve_git(self):
        body = b"".join(self.pieces())
        login = base64.b64encode(f"git:{TOKEN}".encode()).decode()
        if self.fields.get("authorization") != f"Basic {login}":
            return self.answer(b"", b'WWW-Authenticate: Basic realm="git"\r\n', b"401 Who")
        output = subprocess.run(["git", "http-backend"], input=body, stdout=subprocess.PIPE, env={
            "PATH": os.environ["PATH"], "GIT_PROJECT_ROOT": os.getcwd(), "PATH_INFO": self.path,
            "GIT_HTTP_EXPORT_ALL": "1", "REMOTE_USER": "git", "REQUEST_METHOD": self.method,
            "QUERY_STRING": self.query, "CONTENT_TYPE": self.fields.get("content-type", ""),
            "HTTP_CONTENT_ENCODING": self.fields.get("content-encoding", "")}).stdout
        fields, _, content = output.partition(b"\r\n\r\n")
        self.answer(content, fields + b"\r\n")


settings = {"daemon_threads": True, "request_queue_size": 256, "handle_error": lambda *_: None}
server = type("Server", (socketserver.ThreadingTCPServer,), settings)(("", 8443), Https)
threading.Thread(target=server.serve_forever, args=[None], daemon=True).start()
print("ready", flush=True)
sys.stdin.read()
