"""Where the objects of all envs are kept: as Python's own, or in arenas for compiled code."""

from __future__ import annotations

import json
import mmap
import zlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from marlcore.compiled.jit.objects import anatomy, portable
from marlcore.compiled.jit.objects.hashing import SetTables
from marlcore.compiled.jit.objects.heap import Heap, Reader, Writer
from marlcore.engine.snapshot import Section

if TYPE_CHECKING:
    from marlcore.compiled.jit.memory import Memory

DEFAULT_BYTES, MOST_BYTES = 256 << 10, 256 << 20
_HEADER_WORDS = 2  # the bytes in use, and at how many the collector packs them
_PACKED_PER_BYTE = 64  # the most JSON that a snapshot may have for a byte of memory
#: In a snapshot's memory, stands for an attribute that an env has not been given yet.
ABSENT: Any = object()
#: Makes a change that has been checked.
Commit = Callable[[], None]


class Store:
    """Attributes:
    names: The attributes of `self` that are among the objects.
    nbytes: The room for each env's objects, once they are compiled.
    """

    def __init__(self, memory: Memory, blank: Callable[[int], Any]) -> None:
        """`blank(env)` is a new `self` that lacks the objects."""
        self._memory, self._blank, self._census = memory, blank, memory.census
        self.names = [name for name, cell in memory.root.fields.items() if cell.kind]
        self.nbytes = memory.game.memory_bytes or DEFAULT_BYTES

    def copy(self, env: int, tables: SetTables) -> Any:
        """A `self` whose objects are copies of the env's."""
        raise NotImplementedError

    def stage(self, env: int, objects: dict[str, Any], tables: SetTables) -> Commit:
        """Prepare to give the env copies of those, or raise ValueError."""
        raise NotImplementedError

    def objects_of(self, game: Any) -> dict[str, Any]:
        return {name: vars(game)[name] for name in self._memory.root.fields if name in vars(game)}

    def assign(self, name: str, envs: Sequence[int], values: Sequence[Any]) -> None:
        commits = []
        for env, value in zip(envs, values, strict=True):
            objects = self.objects_of(self.copy(env, tables := SetTables()))
            try:
                commits.append(self.stage(env, objects | {name: value}, tables))
            except ValueError as error:
                raise ValueError(f"env {env}: {name} cannot be set, as {error}") from None
        for commit in commits:
            commit()

    def _nodes(self, env: int) -> list[Any]:
        game = self.copy(env, tables := SetTables())
        return portable.dump(self.objects_of(game), self._census, tables)

    def added_to(self, section: Section, envs: range, prefix: str) -> Section:
        """A game's section of a snapshot, with the objects. Its memory's names have that prefix."""
        tables, values, commits = SetTables(), dict[str, Any](), list[Commit]()

        def upgrade(stored: Section) -> None:
            """A migration finds each attribute among the objects as a list by env."""
            assert section.upgrade
            if "objects" in stored.arrays:
                found = self._unpack(stored.arrays.pop("objects"), len(envs), tables)
                stored.arrays.update({prefix + name: own for name, own in found.items()})  # type: ignore[misc]
            section.upgrade(stored)
            for key, own in list(stored.arrays.items()):
                if key.startswith(prefix) and key[len(prefix) :] in self.names:
                    values[key[len(prefix) :]] = stored.arrays.pop(key)
                elif isinstance(own, list):
                    raise ValueError(f"the snapshot has objects in {key}, and this game has none")

        def check(arrays: dict[str, np.ndarray]) -> None:
            assert section.check
            section.check(arrays)
            commits.extend(self._stage_all(envs, values, tables))

        def finish() -> None:
            for commit in commits:
                commit()

        pack = lambda: {"objects": self._pack(envs)}
        return replace(section, upgrade=upgrade, check=check, pack=pack, finish=finish)

    def _pack(self, envs: Iterable[int]) -> np.ndarray:
        """The bytes of those envs' objects, for a snapshot."""
        text = json.dumps([self._nodes(env) for env in envs], separators=(",", ":"))
        return np.frombuffer(zlib.compress(text.encode(), 1), np.uint8)

    def _unpack(self, packed: np.ndarray, count: int, tables: SetTables) -> dict[str, list[Any]]:
        """Each attribute's value for each env."""
        try:
            limit = count * self.nbytes * _PACKED_PER_BYTE
            written = json.loads(zlib.decompressobj().decompress(packed.tobytes(), limit))
        except (zlib.error, ValueError) as error:
            raise ValueError(
                f"the snapshot is damaged: its objects cannot be read: {error}"
            ) from None
        found = [portable.load(own, self._census, tables, self._memory.game) for own in written]
        names = dict.fromkeys(name for own in found for name in own)
        return {name: [own.get(name, ABSENT) for own in found] for name in names}

    def _stage_all(self, envs: range, values: dict[str, Any], tables: SetTables) -> list[Commit]:
        """`values` is as from `_unpack`."""
        for name in (self._memory.objects.keys() | values.keys()) & {*self.names}:
            if len(values.get(name, ())) != len(envs):
                raise ValueError(f"it does not have a {name} for each env")
        return [
            self.stage(env, {n: v[row] for n, v in values.items() if v[row] is not ABSENT}, tables)
            for row, env in enumerate(envs)
        ]


class PythonStore(Store):
    def __init__(self, memory: Memory, blank: Callable[[int], Any]) -> None:
        super().__init__(memory, blank)
        self.names = list(memory.root.fields)
        self._first = portable.dump(memory.objects, self._census, SetTables())
        self._games: dict[int, Any] = {}

    def live(self, env: int) -> Any:
        """The `self` that the env plays on."""
        if env not in self._games:
            self._games[env] = self._loaded(env, self._first, SetTables())
        return self._games[env]

    def _loaded(self, env: int, nodes: list[Any], tables: SetTables) -> Any:
        game = self._blank(env)
        vars(game).update(portable.load(nodes, self._census, tables, game))
        return game

    def _nodes(self, env: int) -> list[Any]:
        return portable.dump(self.objects_of(self.live(env)), self._census, SetTables())

    def copy(self, env: int, tables: SetTables) -> Any:
        return self._loaded(env, self._nodes(env), tables)

    def stage(self, env: int, objects: dict[str, Any], tables: SetTables) -> Commit:
        game = self._loaded(env, portable.dump(objects, self._census, tables), SetTables())
        return lambda: self._games.update({env: game})


class ArenaStore(Store):
    """Attributes:
    arenas: `[env, words]`. Only the pages that an env has used cost memory.
    """

    def __init__(self, memory: Memory, blank: Callable[[int], Any], heap: Heap, count: int) -> None:
        super().__init__(memory, blank)
        self._heap = heap
        self._first = self._written(memory.objects, SetTables())
        if memory.game.memory_bytes is None:
            self.nbytes = min(max(self.nbytes, 32 * self._first[1]), MOST_BYTES)
        self._require_room(self._first[1])
        # An odd number of cache lines apart, so that the envs do not compete for the same ones.
        words = self.nbytes // 8
        stride = 8 * (-(-words // 8) | 1)
        flags = mmap.MAP_PRIVATE | mmap.MAP_ANON | getattr(mmap, "MAP_NORESERVE", 0)
        pages = mmap.mmap(-1, 8 * max(count, 1) * stride, flags)
        if hasattr(mmap, "MADV_NOHUGEPAGE"):
            pages.madvise(mmap.MADV_NOHUGEPAGE)
        self.arenas = np.frombuffer(pages, np.int64).reshape(-1, stride)[:count, :words]
        self._first[0].copy_to(self.arenas)

    @property
    def advice(self) -> str:
        name = type(self._memory.game).__name__
        return (
            f"the env's objects need more than its {self.nbytes:,} bytes. If they do not grow for "
            f"ever, raise that with `memory_bytes = {4 * self.nbytes}` in the class {name}"
        )

    def _require_room(self, words: int) -> None:
        if 8 * words > self.nbytes:
            raise ValueError(self.advice)

    def _written(self, objects: dict[str, Any], tables: SetTables) -> tuple[Writer, int]:
        writer = Writer(self._heap, tables, _HEADER_WORDS)
        writer.instance(objects, self._memory.root)
        words = writer.finish()
        writer.words[:_HEADER_WORDS] = 8 * words, 12 * words + 256
        return writer, words

    def start_again(self, env: int) -> None:
        self._first[0].copy_to(self.arenas[env])

    def copy(self, env: int, tables: SetTables) -> Any:
        game = self._blank(env)
        if not len(self.arenas):
            return game
        reader = Reader(self._heap, tables, game=game)
        first_block = anatomy.address_of(self.arenas[env]) + 8 * (_HEADER_WORDS + 1)
        vars(game).update(reader.finish(reader.fields(first_block, self._memory.root)))
        return game

    def stage(self, env: int, objects: dict[str, Any], tables: SetTables) -> Commit:
        writer, words = self._written(objects, tables)
        self._require_room(words)
        return lambda: writer.copy_to(self.arenas[env : env + 1])
