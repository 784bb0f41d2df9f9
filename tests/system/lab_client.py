"""Goes in front of the Python that the network tests run inside the sandbox."""

import socket


def dial(host, port, data=b""):
    connection = socket.create_connection((host, port), 20)
    connection.sendall(data)
    return connection


def proxy(data):
    return dial("127.0.0.1", 3128, data)


def request(line, fields=""):
    return f"{line} HTTP/1.1\r\n{fields}\r\n".encode()


def read(connection, size):
    data = b""
    while len(data) < size and (block := connection.recv(size - len(data))):
        data += block
    return data


def rest(connection):
    return connection.makefile("rb").read()


def head(connection):
    data = b""
    while not data.endswith(b"\r\n\r\n") and (byte := connection.recv(1)):
        data += byte
    return data.decode()


def status(connection):
    return int(head(connection).split()[1])


def response(connection):
    """The status and the body of a response that has a Content-Length."""
    text = head(connection)
    size = int(text.split("Content-Length: ")[1].split()[0])
    return int(text.split()[1]), read(connection, size).decode()


def get(url):
    return response(proxy(request(f"GET {url}")))


def get_directly(host, port):
    return response(dial(host, port, request("GET /", f"Host: {host}\r\n")))[0]


def tunnel(target):
    connection = proxy(request(f"CONNECT {target}"))
    assert status(connection) == 200
    return connection


def socks5(host, port, command=1):
    """The reply's code, and the connection."""
    connection = proxy(bytes([5, 1, 0, 5, command, 0, 3, len(host), *host, *divmod(port, 256)]))
    return read(connection, 12)[3], connection


def outcome(host, port):
    """The greeting of a server that is dialled without the proxy, or the name of the failure."""
    try:
        return dial(host, port).recv(99).decode().strip()
    except OSError as error:
        return type(error).__name__
