"""A server that follows docs/wire.md, with pyzmq and the standard library.

Its game: two walkers on a line move by -1, 0 or 1, and are paid their position. An episode is
truncated after five steps. Usage: python foreign_server.py NUM_ENVS
"""

import json
import struct
import sys

import zmq

HEADER = struct.Struct("<4sHHQIIIIII")
HELLO, RESET, STEP, BYE = 1, 2, 3, 5
DESCRIPTION, FRAME, ERROR, PROBE = 101, 102, 104, 105
LIMIT = 5
CODES = {"bool": "?", "int32": "i", "float32": "f"}
TABLE = [
    [["obs"], "float32", [2, 1]],
    [["reward"], "float32", [2]],
    [["terminated"], "bool", [2]],
    [["truncated"], "bool", [2]],
    [["done"], "bool", []],
    [["timeout"], "bool", []],
    [["valid"], "bool", []],
    [["crashed"], "bool", []],
    [["episode_return"], "float32", [2]],
    [["episode_length"], "int32", []],
    [["alive"], "bool", [2]],
    [["active"], "bool", [2]],
    [["episode_step"], "int32", []],
    [["final", "obs"], "float32", [2, 1]],
    [["final", "alive"], "bool", [2]],
    [["final", "episode_step"], "int32", []],
]


def padded(data):
    return data + bytes(-len(data) % 8)


def message(kind, request_id, count=0, ended=0, table=None, body=None, arrays=b""):
    table, body = (b"" if part is None else json.dumps(part).encode() for part in (table, body))
    header = HEADER.pack(b"MARL", 1, kind, request_id, 0, count, ended, len(table), len(body), 0)
    return header + padded(table) + padded(body) + arrays


def refuse(request_id, code, text):
    return message(ERROR, request_id, body={"code": code, "message": text})


class Walkers:
    def __init__(self):
        self.start = 0
        self.reset(None)

    def reset(self, seed):
        self.start = self.start + 1 if seed is None else seed % 10
        self.places, self.returns, self.steps = [self.start, -self.start], [0, 0], 0

    def step(self, actions):
        self.places = [place + move - 1 for place, move in zip(self.places, actions, strict=True)]
        self.returns = [sum(pair) for pair in zip(self.returns, self.places, strict=True)]
        self.steps += 1
        row = {"reward": self.places, "valid": [True]}
        if self.steps == LIMIT:
            row |= {"final " + name: values for name, values in self.frame().items()}
            row |= {"truncated": [True, True], "done": [True], "timeout": [True]}
            row |= {"episode_return": self.returns, "episode_length": [LIMIT]}
            self.reset(None)
        return row | self.frame()

    def frame(self):
        both = [True, True]
        return {"obs": self.places, "alive": both, "active": both, "episode_step": [self.steps]}


def frame(request_id, rows):
    ended = [row for row in rows if "done" in row]
    arrays = b""
    for path, dtype, shape in TABLE:
        zeros = [0] * (shape[0] if shape else 1)
        chosen = ended if path[0] == "final" else rows
        values = [value for row in chosen for value in row.get(" ".join(path), zeros)]
        arrays += padded(struct.pack(f"<{len(values)}{CODES[dtype]}", *values))
    return message(FRAME, request_id, len(rows), len(ended), TABLE, arrays=arrays)


class Server:
    def __init__(self, num_envs):
        self.envs = [Walkers() for _ in range(num_envs)]
        self.socket = zmq.Context().socket(zmq.ROUTER)
        self.socket.router_mandatory = 1
        self.socket.bind("tcp://127.0.0.1:0")
        self.owner, self.last_id = None, 0

    def send(self, receiver, data):
        try:
            self.socket.send_multipart([receiver, data], zmq.NOBLOCK)
        except zmq.ZMQError as error:
            return error.errno == zmq.EAGAIN
        return True

    def answer(self, sender, data):
        if len(data) < HEADER.size or data[:4] != b"MARL":
            return refuse(0, "malformed", "not a marlcore message")
        _, version, kind, request_id, _, _, _, *sizes = HEADER.unpack_from(data)
        if version != 1:
            return refuse(request_id, "version", "this server has version 1")
        if kind == HELLO:
            return self.greet(sender, request_id)
        if sender != self.owner:
            return refuse(request_id, "no_session", "send HELLO first")
        if request_id <= self.last_id:
            return refuse(request_id, "stale", "ids must rise")
        self.last_id, count = request_id, len(self.envs)
        arrays = data[HEADER.size + sum(size + -size % 8 for size in sizes) :]
        flags = count + -count % 8
        if kind == BYE:
            self.owner = None
            return None
        if kind == STEP and len(arrays) == 16 * count:
            pairs = zip(self.envs, struct.iter_unpack("<2q", arrays), strict=True)
            return frame(request_id, [env.step(actions) for env, actions in pairs])
        if kind == RESET and len(arrays) == 2 * flags + 8 * count:
            seeds = struct.unpack_from(f"<{count}Q", arrays, 2 * flags)
            for index, env in enumerate(self.envs):
                if arrays[index]:
                    env.reset(seeds[index] if arrays[flags + index] else None)
            return frame(request_id, [env.frame() for env in self.envs])
        return refuse(request_id, "malformed", "not a request that this server knows")

    def greet(self, sender, request_id):
        if sender != self.owner:
            if self.owner and self.send(self.owner, message(PROBE, 0)):
                return refuse(request_id, "busy", "the server is busy with another client")
            self.owner, self.last_id = sender, 0
        description = {
            "num_envs": len(self.envs),
            "agents": ["left", "right"],
            "observation_space": {"type": "Box", "dtype": "float32", "shape": [1]},
            "action_space": {"type": "Discrete", "n": 3},
            "max_episode_steps": LIMIT,
        }
        return message(DESCRIPTION, request_id, body=description)


if __name__ == "__main__":
    server = Server(int(sys.argv[1]))
    print(server.socket.last_endpoint.decode(), flush=True)
    while True:
        sender, *frames = server.socket.recv_multipart()
        if reply := server.answer(sender, frames[0]):
            server.send(sender, reply)
