"""Message classes that share OTLP's wire format but declare its fields differently."""

from collections.abc import Callable
from typing import Any

from google.protobuf.descriptor_pb2 import FieldDescriptorProto, FileDescriptorProto
from google.protobuf.descriptor_pool import DescriptorPool
from google.protobuf.message import Message
from google.protobuf.message_factory import GetMessageClass


def variant(message: type[Message], edit: Callable[[FieldDescriptorProto], None]) -> type[Message]:
    """A copy of the class in which `edit` has changed every field of every message."""
    pool: Any = DescriptorPool()
    added: set[str] = set()

    def add(file: Any) -> None:
        if file.name in added:
            return
        added.add(file.name)
        for dependency in file.dependencies:
            add(dependency)
        copy = FileDescriptorProto.FromString(file.serialized_pb)
        declared = list(copy.message_type)
        for each in declared:
            declared.extend(each.nested_type)
            for field in each.field:
                edit(field)
        pool.Add(copy)

    add(message.DESCRIPTOR.file)
    return GetMessageClass(pool.FindMessageTypeByName(message.DESCRIPTOR.full_name))
