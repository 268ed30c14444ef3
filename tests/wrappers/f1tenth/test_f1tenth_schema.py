"""The messages' schema, and the protobuf library of the 2020 client and of SMAC."""

import os
import re
import subprocess
import sys
from importlib.resources import files

import pytest
from google.protobuf import descriptor_pool

from marlcore.wrappers.f1tenth.messages import SimRequest
from tests.conftest import ROOT


def test_the_descriptor_says_what_the_proto_file_says():
    text = files("marlcore.wrappers.f1tenth").joinpath("simulator.proto").read_text()
    bodies = dict(re.findall(r"^message (\w+) {(.*?)^}", text, re.M | re.S))
    messages = SimRequest.DESCRIPTOR.file.message_types_by_name
    assert set(bodies) == set(messages)
    for name, message in messages.items():
        described = [
            (
                "repeated " * isinstance(field.default_value, list),
                getattr(field.message_type, "name", None)
                or {1: "double", 5: "int32", 8: "bool"}[field.type],
                field.name,
                str(field.number),
            )
            for field in message.fields
        ]
        assert re.findall(r"(repeated )?(\w+) (\w+) = (\d+);", bodies[name]) == described


def test_the_names_stay_free_for_an_old_client():
    with pytest.raises(KeyError):
        descriptor_pool.Default().FindMessageTypeByName(SimRequest.DESCRIPTOR.full_name)


@pytest.mark.release
def test_protobuf_3_20(tmp_path):
    pip = [sys.executable, "-m", "pip", "install", "-q", "--target", tmp_path, "protobuf==3.20.3"]
    subprocess.run(pip, check=True)
    tests = [f"tests/wrappers/f1tenth/test_f1tenth_{end}.py" for end in ("client", "server")]
    script = (
        "import sys, pytest, google.protobuf as p; assert p.__version__ == '3.20.3'; "
        f"sys.exit(pytest.main(['-q', *{tests}]))"
    )
    paths = os.pathsep.join([str(tmp_path), os.environ.get("PYTHONPATH", ".")])
    subprocess.run(
        [sys.executable, "-c", script], check=True, cwd=ROOT, env=os.environ | {"PYTHONPATH": paths}
    )
