"""Just enough of the wire protocol to send what the library never would."""

import socket

HELLO, STATUS, ACQUIRE, ATTACH, RELEASE, EXTEND, SET_POWER, ADMIN, SESSION, ENVIRONMENT, HISTORY = range(2, 13)


def varint(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def field(number, value):
    """A number, or bytes: a string or a message."""
    if isinstance(value, int):
        return varint(number << 3) + varint(value)
    return varint(number << 3 | 2) + varint(len(value)) + value


def request(kind, body=b"", serial=1):
    """A whole frame."""
    return b"\0" + field(1, serial) + field(kind, body)


class Connection(socket.socket):
    def __init__(self, path, greet=True):
        super().__init__(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        self.settimeout(60)
        self.connect(str(path))
        if greet:
            self.ask(HELLO, field(1, 1))

    def ask(self, kind, body=b""):
        self.send(request(kind, body))
        return self.recv(1 << 16)

    def last_words(self):
        """All that comes until the daemon closes the connection."""
        words = b""
        try:
            while frame := self.recv(1 << 16):
                words += frame
        except ConnectionResetError:
            pass
        return words
