"""The message classes of simulator.proto, and which reply belongs to which request."""

from __future__ import annotations

import re
from importlib.resources import files
from typing import Any, NamedTuple

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

#: A map travels as eight bytes a cell, so this is 128 MiB.
MAX_MAP_CELLS = 4096 * 4096
MAX_MESSAGE_BYTES = 9 * MAX_MAP_CELLS + 1024  # an unpacked cell takes a ninth byte
STOP = b"dead"
#: The fields of a CarObservation that follow its scan.
MOTION_FIELDS = ("pose_x", "pose_y", "theta", "linear_vel_x", "linear_vel_y", "ang_vel_z")
#: The fields of an UpdateParamRequest -> the racing game's names for them.
PARAMETER_NAMES = {
    "mu": "mu",
    "h_cg": "h",
    "l_r": "lr",
    "cs_f": "C_Sf",
    "cs_r": "C_Sr",
    "I_z": "I",
    "mass": "m",
}


class Exchange(NamedTuple):
    """A kind of request, and the reply that reports its success or failure."""

    name: str
    request_type: int
    request_field: str
    reply_type: int
    reply_field: str


STEP = Exchange("step", 0, "step_request", 1, "step_result")  # success is an observation instead
MAP = Exchange("map", 1, "map_request", 2, "map_result")
RESET = Exchange("reset", 2, "reset_request", 3, "reset_resp")
PARAMETERS = Exchange("parameters", 3, "update_request", 4, "update_resp")
RESET_BY_POSE = Exchange("reset", 4, "reset_bypose_request", 3, "reset_resp")


def _describe(schema: str) -> descriptor_pb2.FileDescriptorProto:
    """Read the few forms that our schema uses, so that installing needs no protoc."""
    kinds = descriptor_pb2.FieldDescriptorProto
    scalars = {"double": kinds.TYPE_DOUBLE, "int32": kinds.TYPE_INT32, "bool": kinds.TYPE_BOOL}
    file = descriptor_pb2.FileDescriptorProto(name="simulator.proto", syntax="proto3")
    in_oneof = False
    for line in schema.splitlines():
        match re.findall(r"\w+|}", line.partition("//")[0]):
            case ["package", name]:
                file.package = name
            case ["message", name]:
                message = file.message_type.add(name=name)
            case ["oneof", name]:
                message.oneof_decl.add(name=name)
                in_oneof = True
            case ["}"]:
                in_oneof = False
            case [*repeated, kind, name, number]:
                message.field.add(
                    name=name,
                    number=int(number),
                    label=kinds.LABEL_REPEATED if repeated else kinds.LABEL_OPTIONAL,
                    type=scalars.get(kind, kinds.TYPE_MESSAGE),
                    type_name=None if kind in scalars else f".{file.package}.{kind}",
                    oneof_index=0 if in_oneof else None,
                )
    return file


def _message_classes() -> list[Any]:
    # A pool of our own: the same process may import an old client's sim_requests_pb2.
    pool = descriptor_pool.DescriptorPool()
    file = _describe(files(__package__).joinpath("simulator.proto").read_text("utf-8"))
    pool.Add(file)
    return [
        message_factory.GetMessageClass(pool.FindMessageTypeByName(f"{file.package}.{name}"))
        for name in ("SimRequest", "SimResponse")
    ]


SimRequest, SimResponse = _message_classes()
