"""What `bind` does about whatever is already at an address."""

import socket
import tempfile
from pathlib import Path

import pytest
import zmq

from marlcore.wrappers.remote.wire.addresses import bind


@pytest.fixture
def path():
    with tempfile.TemporaryDirectory() as folder:  # short, as a socket's path must be
        yield Path(folder, "s")


@pytest.fixture
def pair():
    context, sockets = zmq.Context(), []

    def new():
        sockets.append(context.socket(zmq.PAIR))
        sockets[-1].rcvtimeo = sockets[-1].sndtimeo = 10_000
        return sockets[-1]

    yield new
    context.destroy(linger=0)


def test_a_file_a_link_and_a_folder_are_left_alone(path, pair):
    path.write_text("results")
    link = path.with_name("link")
    link.symlink_to("nowhere")
    for taken in (path, link, path.parent):
        with pytest.raises(OSError, match=f"cannot bind ipc://{taken}: .* is not a socket"):
            bind(pair(), f"ipc://{taken}")
    assert path.read_text() == "results" and link.is_symlink()


@pytest.mark.parametrize("address", ["ipc://{}", "tcp://127.0.0.1:0"])
def test_a_live_server_keeps_its_address(address, path, pair):
    server, client = pair(), pair()
    address = bind(server, address.format(path))
    with pytest.raises(OSError, match="already in use"):
        bind(pair(), address)
    client.connect(address)
    client.send(b"hello")
    assert server.recv() == b"hello"


def test_a_dead_servers_socket_is_replaced(path, pair):
    with socket.socket(socket.AF_UNIX) as dead:
        dead.bind(str(path))
    assert bind(pair(), f"ipc://{path}") == f"ipc://{path}"


def test_other_failures_name_their_cause(path, pair):
    with pytest.raises(OSError, match=r"cannot bind .*No such file or directory"):
        bind(pair(), f"ipc://{path}/deeper")
    with pytest.raises(OSError, match=r"cannot bind .*long"):
        bind(pair(), f"ipc://{path}{'s' * 200}")
