"""A forked Python process that runs functions on request, and keeps sockets between them."""

import gc
import io
import marshal
import multiprocessing.connection
import os
import pickle
import signal
import sys
import traceback
import types
from typing import Any, Callable, NamedTuple

from .system import SLOWDOWN


class Kept(NamedTuple):
    """Stands for a value that stayed in the process. As an argument, it becomes that value."""

    slot: int


def _rebuild_function(code: bytes, module: str, defaults: Any, cells: list) -> Callable:
    return types.FunctionType(marshal.loads(code), vars(sys.modules[module]), None, defaults,
                              tuple(types.CellType(value) for value in cells))


class _Sender(pickle.Pickler):
    """Adds what pickle lacks: lambdas and nested functions, with the values that they capture."""

    def persistent_id(self, value: Any) -> Any:
        return value.slot if isinstance(value, Kept) else None

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, types.ModuleType):
            return __import__, (value.__name__, None, None, ["_"])
        if not isinstance(value, types.FunctionType) or "<" not in value.__qualname__:
            return NotImplemented
        cells = [cell.cell_contents for cell in value.__closure__ or ()]
        return _rebuild_function, (marshal.dumps(value.__code__), value.__module__,
                                   value.__defaults__, cells)


def _drop_inherited_descriptors(keep: int) -> None:
    """Their numbers stay taken, since objects copied from the parent may yet close them."""
    null = os.open(os.devnull, os.O_RDWR)
    for fd in map(int, os.listdir("/proc/self/fd")):
        if fd > 2 and fd not in (keep, null):
            os.dup2(null, fd, inheritable=False)


def _serve(link: multiprocessing.connection.Connection) -> None:
    kept: list[Any] = []
    link.send((True, None))
    while True:
        receiver = pickle.Unpickler(io.BytesIO(link.recv_bytes()))
        receiver.persistent_load = kept.__getitem__
        try:
            keep, function, arguments, options = receiver.load()
            result = function(*arguments, **options)
            if keep:
                kept.append(result)
                result = Kept(len(kept) - 1)
            link.send((True, result))
        except Exception as error:
            error.add_note("in the sandbox:\n" + traceback.format_exc())
            link.send((False, error))


class Process:
    """Exceptions come back as they were raised, so pytest.raises() works across it."""

    def __init__(self, enter: Callable[[], None]) -> None:
        self.timeout = 120.0  # against a hang; bulk work on a busy machine must fit
        self._link, theirs = multiprocessing.connection.Pipe()
        self.pid = os.fork()
        if self.pid == 0:
            try:
                gc.freeze()
                _drop_inherited_descriptors(theirs.fileno())
                enter()
                _serve(theirs)
            except EOFError:
                pass
            except BaseException:
                traceback.print_exc()
            finally:
                os._exit(1)
        theirs.close()
        self.result()

    def call(self, function: Callable, *arguments: Any, **options: Any) -> Any:
        self.start(function, *arguments, **options)
        return self.result()

    def keep(self, function: Callable, *arguments: Any, **options: Any) -> Kept:
        """As call(), but the result stays there."""
        self._send(True, function, arguments, options)
        return self.result()

    def start(self, function: Callable, *arguments: Any, **options: Any) -> None:
        """As call(), without waiting: result() does that."""
        self._send(False, function, arguments, options)

    def result(self) -> Any:
        if not self._link.poll(self.timeout * SLOWDOWN):
            raise AssertionError("a function in a sandbox did not return")
        returned, value = self._link.recv()
        if not returned:
            raise value
        return value

    def close(self) -> None:
        if not self._link.closed:
            self._link.close()
            os.kill(self.pid, signal.SIGKILL)
            os.waitpid(self.pid, 0)

    def _send(self, *request: Any) -> None:
        packed = io.BytesIO()
        _Sender(packed).dump(request)
        self._link.send_bytes(packed.getvalue())

    def __enter__(self) -> "Process":
        return self

    def __exit__(self, *_: Any) -> None:
        self.close()
