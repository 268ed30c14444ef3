"""The message classes of simulator.proto, and which reply belongs to which request."""

from __future__ import annotations

from importlib.resources import files
from typing import Any, NamedTuple

from google.protobuf import descriptor_pb2, json_format, message_factory

#: A map travels as eight bytes a cell, so this is 128 MiB.
MAX_MAP_CELLS = 4096 * 4096
MAX_REQUEST_BYTES = 9 * MAX_MAP_CELLS + 1024  # an unpacked cell takes a ninth byte
MAX_REPLY_BYTES = 1 << 20  # two cars' scans take 17 KiB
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


def _message_classes() -> list[Any]:
    """Build the classes from simulator.json: protoc's descriptor of the schema, as JSON."""
    text = files(__package__).joinpath("simulator.json").read_text("utf-8")
    file = json_format.Parse(text, descriptor_pb2.FileDescriptorProto())
    # This leaves the default pool free for an old client's sim_requests_pb2, of the same names.
    classes = message_factory.GetMessages([file])
    return [classes[f"{file.package}.{name}"] for name in ("SimRequest", "SimResponse")]


SimRequest, SimResponse = _message_classes()
