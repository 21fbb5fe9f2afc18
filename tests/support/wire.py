"""A connection to the daemon with no library in between, to send what the library never would."""

import socket

from tests.support import schema


def request(serial=1, **body):
    """A whole frame: request(acquire={"kind": "KIND_JOB"})."""
    return b"\0" + schema.encode("wire.Request", {"serial": serial, **body})


def varint(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def field(number, value):
    """One field that the schema would not allow, to append to a frame. The value is a number or bytes."""
    if isinstance(value, int):
        return varint(number << 3) + varint(value)
    return varint(number << 3 | 2) + varint(len(value)) + value


class Connection(socket.socket):
    def __init__(self, path, greet=True):
        super().__init__(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        self.settimeout(60)
        self.connect(str(path))
        if greet:
            self.ask(hello={"version": 1})

    def ask(self, **body):
        """Returns the next frame, undecoded."""
        self.send(request(**body))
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
