"""The project's .proto files, through protoc and python3-protobuf. Messages are dictionaries, and enums are names."""

import pathlib
import subprocess
import tempfile

from google.protobuf import descriptor_pb2, message_factory

from tests.support import paths

FILES = ("gpuvalet.proto", "worker.proto", "state.proto")
# The guest has neither the source nor protoc, so its image brings the descriptors.
IN_GUEST = pathlib.Path("/opt/gpuvalet/descriptors")
Field = descriptor_pb2.FieldDescriptorProto


def read_descriptors():
    if paths.TOP == IN_GUEST.parent:
        return IN_GUEST.read_bytes()
    with tempfile.NamedTemporaryFile() as output:
        subprocess.run(["protoc", f"--proto_path={paths.TOP}", f"--descriptor_set_out={output.name}",
                        *map(paths.source, FILES)], check=True)
        return pathlib.Path(output.name).read_bytes()


# Loaded at once, as a test may first send a message while it is a user who cannot read the source.
DESCRIPTORS = read_descriptors()
PARSED = descriptor_pb2.FileDescriptorSet.FromString(DESCRIPTORS).file
CLASSES = message_factory.GetMessages(PARSED)  # by names such as "wire.Request"


def listing():
    """A line for each field and each value: "wire.Hello.version 1 required uint32", "wire.Error.Code.BUSY 3"."""
    def describe(scope, enums, messages):
        for enum in enums:
            yield from (f"{scope}.{enum.name}.{value.name} {value.number}" for value in enum.value)
        for message in messages:
            yield from describe(f"{scope}.{message.name}", message.enum_type, message.nested_type)
            for field in message.field:
                label = ("packed" if field.options.packed else "oneof" if field.HasField("oneof_index")
                         else Field.Label.Name(field.label).removeprefix("LABEL_").lower())
                kind = field.type_name.lstrip(".") or Field.Type.Name(field.type).removeprefix("TYPE_").lower()
                yield f"{scope}.{message.name}.{field.name} {field.number} {label} {kind}"

    return [line for file in PARSED for line in describe(file.package, file.enum_type, file.message_type)]


def fill_required(message):
    for field in message.DESCRIPTOR.fields:
        if field.label == field.LABEL_REQUIRED and not message.HasField(field.name):
            if field.message_type:
                getattr(message, field.name).SetInParent()
            else:
                setattr(message, field.name, field.default_value)
    for field, value in message.ListFields():
        if field.message_type:
            for inner in value if field.label == field.LABEL_REPEATED else [value]:
                fill_required(inner)
    return message


def encode(name, values):
    """A required field that is left out has its default."""
    return fill_required(CLASSES[name](**values)).SerializeToString()


def to_dictionary(message):
    def plain(field, value):
        if field.message_type:
            return to_dictionary(value)
        return field.enum_type.values_by_number[value].name if field.enum_type else value

    return {field.name: [plain(field, item) for item in value] if field.label == field.LABEL_REPEATED
            else plain(field, value) for field, value in message.ListFields()}


def decode(name, data):
    """Every field in the data must be one that the schema has."""
    message = CLASSES[name].FromString(data)
    size = message.ByteSize()
    message.DiscardUnknownFields()
    if message.ByteSize() != size:
        raise ValueError(f"This {name} has a field or a value that its schema lacks: {data!r}")
    return to_dictionary(message)
