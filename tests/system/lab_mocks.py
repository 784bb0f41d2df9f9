"""The lab's small servers. They run until standard input ends, and log to the working directory.

    80, 8080, NAME.sock   HTTP; also passes for a parent proxy. /mirror answers with the request
    1081, 1082            SOCKS5; the second wants the user "m:e" with the password "s3cret"
    5432                  greets with its side's name, near or far
    7000                  echoes
    7001                  logs how many bytes came, after a pause
    7002                  takes each connection, and never answers or closes it
    7003                  like 7001, but reads slowly and talks meanwhile
    7004                  like 7001, but first passes for a proxy and closes its side
    53                    DNS. It ignores slow*, and sends long* on to TCP
"""

import contextlib
import io
import os
import socket
import socketserver
import struct
import sys
import threading
import time
from typing import cast

SIDE = sys.argv[1]
FAR, SILENT = "10.99.0.2", "10.99.0.9"
RECORDS = {"two.test": [SILENT, FAR], "mixed.test": ["127.0.0.1", FAR], "six.test": ["fd99::2"],
           "second.test": ["192.0.2.1", FAR]}
CANNED = {
    b"/chunked": b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nab\r\n1\r\nc\r\n"
                 b"0\r\n\r\n",
    b"/until-close": b"HTTP/1.0 200 OK\r\n\r\nall of it",
    b"/sloppy": b"HTTP/1.1  200\nX-Folded : a\n b\nContent-Length: 9\n"
                b"Transfer-Encoding: chunked\n\n2\na\n\n1\r\nc\n0\nSum: 1\n\n",
    b"/garbage": b"SSH-2.0-mock\r\n\r\n",
    b"/switch": b"HTTP/1.1 101 Switching Protocols\r\n\r\n",
}


def log(name, text):
    with open(f"{name}.log", "a") as file:
        print(text, file=file)


class Echo(socketserver.StreamRequestHandler):
    def handle(self):
        while block := cast(io.BufferedReader, self.rfile).read1(1 << 16):
            self.wfile.write(block)


class Http(Echo):
    def handle(self):
        while head := b"".join(iter(lambda: self.rfile.readline() or b"\r\n", b"\r\n")):
            log("http", head.decode())
            method, target = head.split()[:2]
            fields = dict(line.lower().partition(b": ")[::2] for line in head.splitlines()[1:])
            if b"expect" in fields:
                self.wfile.write(b"HTTP/1.1 100 Continue\r\n\r\n")
            body = self.read_body(fields)
            if target == b"/poll":
                log("poll", f"{self.rfile.read()!r} and the end")
            elif target in CANNED:
                self.wfile.write(CANNED[target])
                if target != b"/chunked":
                    return super().handle() if target == b"/switch" else None
            else:
                self.answer(method, target, head, body, fields[b"host"])

    def read_body(self, fields):
        body = self.rfile.read(int(fields.get(b"content-length", 0)))
        while b"transfer-encoding" in fields:
            size = int(self.rfile.readline(), 16)
            body += self.rfile.read(size + 2)[:-2]
            if not size:
                break
        return body

    def answer(self, method, target, head, body, host):
        content = head if target.endswith(b"/mirror") else body or b"hello %s\n" % host
        self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n" % len(content)
                         + (b"" if method in (b"HEAD", b"CONNECT") else content))


class Greeter(socketserver.StreamRequestHandler):
    def handle(self):
        self.wfile.write(f"{SIDE}\n".encode())


class Sink(socketserver.StreamRequestHandler):
    def handle(self):
        time.sleep(0.1)
        log("sink", len(self.rfile.read()))


class SlowSink(socketserver.BaseRequestHandler):
    def handle(self):
        # A buffer that grew could take the whole rest, and the words below would then get a reset.
        self.request.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 17)
        total = 0
        while block := self.request.recv(1 << 16):
            total += len(block)
            time.sleep(len(block) / 500_000)
            if 2_000_000 < total < 3_000_000:
                self.request.sendall(b"go on")
        log("sink", total)


class MuteSink(Sink):
    def handle(self):
        while self.rfile.readline().strip():
            pass
        self.wfile.write(b"HTTP/1.0 200\n\n")
        self.request.shutdown(socket.SHUT_WR)
        super().handle()


class Socks(socketserver.StreamRequestHandler):
    def counted(self):
        return self.rfile.read(self.rfile.read(1)[0])

    def log_in(self):
        self.rfile.read(1)
        method = 2 if self.request.getsockname()[1] == 1082 else 0
        if method not in self.counted():
            self.wfile.write(b"\5\xff")
            return False
        self.wfile.write(bytes([5, method]))
        if not method:
            return True
        login = self.rfile.read(1), self.counted(), self.counted()
        is_right = login == (b"\1", b"m:e", b"s3cret")
        self.wfile.write(bytes([1, not is_right]))
        return is_right

    def handle(self):
        if not self.log_in():
            return
        is_name = self.rfile.read(4)[3] == 3
        host = self.counted().decode() if is_name else socket.inet_ntoa(self.rfile.read(4))
        port = int.from_bytes(self.rfile.read(2), "big")
        log("socks", f"{host}:{port}")
        try:
            server = socket.create_connection((host, port))
        except OSError:
            self.wfile.write(b"\5\5\0\1" + bytes(6))
            return
        self.wfile.write(b"\5\0\0\3\4mock\0\0")
        threading.Thread(target=self.pump, args=[self.request, server], daemon=True).start()
        self.pump(server, self.request)

    @staticmethod
    def pump(source, target):
        with contextlib.suppress(OSError):
            while block := source.recv(1 << 16):
                target.sendall(block)
            target.shutdown(socket.SHUT_WR)


class Hoarder(socketserver.BaseRequestHandler):
    def handle(self):
        threading.Event().wait()


def look_up(packet, is_datagram):
    end, labels = 12, []
    while size := packet[end]:
        labels.append(packet[end + 1:end + 1 + size].decode())
        end += 1 + size
    name, is_ipv6 = ".".join(labels), packet[end + 2] == 28
    log("dns", name)
    if name.startswith("slow"):
        return None
    question = packet[12:end + 5]
    if name.startswith("long") and is_datagram:
        return packet[:2] + struct.pack(">5H", 0x8380, 1, 0, 0, 0) + question
    known = RECORDS.get(name, [FAR] if name.endswith((".any.test", "wiki.corp.test")) else [])
    found = [socket.inet_pton(socket.AF_INET6 if is_ipv6 else socket.AF_INET, address)
             for address in known if (":" in address) == is_ipv6]
    head = packet[:2] + struct.pack(">5H", 0x8180 if known else 0x8183, 1, len(found), 0, 0)
    records = (b"\xc0\x0c" + question[-4:] + struct.pack(">IH", 0, len(a)) + a for a in found)
    return head + question + b"".join(records)


class Dns(socketserver.BaseRequestHandler):
    def handle(self):
        packet, sender = self.request
        if answer := look_up(packet, is_datagram=True):
            sender.sendto(answer, self.client_address)


class DnsOverTcp(socketserver.StreamRequestHandler):
    def handle(self):
        while packet := self.rfile.read(int.from_bytes(self.rfile.read(2), "big")):
            answer = look_up(packet, is_datagram=False)
            self.wfile.write(struct.pack(">H", len(answer)) + answer)


def serve(kind, address, handler, **settings):
    settings |= {"request_queue_size": 4096, "daemon_threads": True,
                 "handle_error": lambda *_: None}
    server = type("Server", (kind,), settings)(address, handler)
    threading.Thread(target=server.serve_forever, args=[None], daemon=True).start()


family = socket.AF_INET6 if os.path.exists("/proc/net/if_inet6") else socket.AF_INET
for port, handler in {53: DnsOverTcp, 80: Http, 8080: Http, 5432: Greeter, 7000: Echo, 7001: Sink,
                      7002: Hoarder, 7003: SlowSink, 7004: MuteSink, 1081: Socks,
                      1082: Socks}.items():
    serve(socketserver.ThreadingTCPServer, ("", port), handler, address_family=family)
serve(socketserver.ThreadingUDPServer, ("", 53), Dns)
serve(socketserver.ThreadingUnixStreamServer, f"{SIDE}.sock", Http)
os.chmod(f"{SIDE}.sock", 0o777)
print("ready", flush=True)
sys.stdin.read()
