"""Our .proto files as tables, and their messages as dictionaries. It knows only as much of protobuf as they use."""

import collections
import re

from tests.support import paths
from tests.support.wire import field, varint

FILES = ("gpuvalet.proto", "worker.proto", "state.proto")
SCALARS = ("bool", "int32", "int64", "uint32", "uint64", "fixed64", "string", "bytes")
Field = collections.namedtuple("Field", "number label type")


def listing():
    """A line for each field and each value: "wire.Hello.version 1 required uint32", "wire.Error.Code.BUSY 3"."""
    lines = []
    for name in FILES:
        text = re.sub(r"//.*", "", paths.source(name).read_text())
        scope, entries, types = [], [], set()
        for words in map(str.split, re.findall(r"[^;{}]*[;{}]", re.sub(r"([;{}])", r" \1", text))):
            path = ".".join(filter(None, scope))
            if words[0] in ("package", "message", "enum", "oneof"):
                scope.append(None if words[0] == "oneof" else words[1])
                types.add(f"{path}.{words[1]}")
            elif words == ["}"]:
                scope.pop()
            elif words[0] != "syntax":
                at = words.index("=")
                label = "packed" if "[packed" in words else "oneof" if scope[-1] is None else words[0]
                entries.append((path, words[at - 1], words[at + 1], label, words[at - 2] if at > 1 else None))
        for path, entry, number, label, kind in entries:
            outer = path
            while kind and kind not in SCALARS and f"{outer}.{kind}" not in types:
                outer = outer[:outer.rindex(".")]
            detail = "" if not kind else f" {label} {kind}" if kind in SCALARS else f" {label} {outer}.{kind}"
            lines.append(f"{path}.{entry} {number}{detail}")
    return lines


def take_varint(data, at):
    end = next(end for end in range(at, len(data)) if data[end] < 128) + 1
    return sum((byte & 127) << 7 * place for place, byte in enumerate(data[at:end])), end


class Schema:
    """Made from a listing(), by default today's. A value of an enumeration is its name."""

    def __init__(self, lines=None):
        self.messages, self.enums = collections.defaultdict(dict), collections.defaultdict(dict)
        for name, number, *detail in map(str.split, lines or listing()):
            owner, _, entry = name.rpartition(".")
            if detail:
                self.messages[owner][entry] = Field(int(number), *detail)
            else:
                self.enums[owner][entry] = int(number)

    def encode(self, message, values):
        """A required field that is left out is 0, or empty."""
        fields = self.messages[message]
        absent = {name: None for name, known in fields.items() if known.label == "required"}
        encoded = b""
        for name, value in sorted({**absent, **values}.items(), key=lambda item: fields[item[0]].number):
            known = fields[name]
            if known.label == "packed":
                encoded += field(known.number, b"".join(map(varint, value)))
            elif known.type == "fixed64":
                encoded += varint(known.number << 3 | 1) + (value or 0).to_bytes(8, "little")
            else:
                items = value if known.label == "repeated" else [value]
                encoded += b"".join(field(known.number, self.encode_value(known.type, item)) for item in items)
        return encoded

    def encode_value(self, kind, value):
        if kind in ("string", "bytes"):
            return value.encode() if isinstance(value, str) else value or b""
        if kind in SCALARS or kind in self.enums:
            return int(self.enums[kind][value] if isinstance(value, str) else value or 0) % 2**64
        return self.encode(kind, value or {})

    def decode(self, message, data):
        by_number = {known.number: (name, known) for name, known in self.messages[message].items()}
        values, at = {}, 0
        while at < len(data):
            key, at = take_varint(data, at)
            value, at = (int.from_bytes(data[at:at + 8], "little"), at + 8) if key & 7 == 1 else take_varint(data, at)
            if key & 7 == 2:
                value, at = data[at:at + value], at + value
            name, known = by_number[key >> 3]
            if known.label == "packed":
                values[name] = [take_varint(item, 0)[0] for item in re.findall(rb"[\x80-\xff]*[\0-\x7f]", value)]
            elif known.label == "repeated":
                values.setdefault(name, []).append(self.decode_value(known.type, value))
            else:
                values[name] = self.decode_value(known.type, value)
        return values

    def decode_value(self, kind, value):
        if kind in self.enums:
            return next(name for name, number in self.enums[kind].items() if number == value)
        if kind not in SCALARS:
            return self.decode(kind, value)
        return value.decode(errors="replace") if kind == "string" else bool(value) if kind == "bool" else value
