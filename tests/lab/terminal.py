"""A program in a real terminal: a tmux server of its own, with one window."""

import itertools
import os
import shlex
from typing import Any, Callable, Union

from .system import STATE, run, wait_for

_numbers = itertools.count()


class Terminal:
    def __init__(self, *command: Any, columns: int = 80, lines: int = 24, **variables: str) -> None:
        self._socket = STATE / f"tmux{os.getpid()}-{next(_numbers)}"
        settings = {"LC_ALL": "C.UTF-8", "TERM": "xterm-256color", **variables}
        words = ["env", *(f"{name}={value}" for name, value in settings.items()), *command]
        self.tmux("start-server", ";", "set", "-g", "remain-on-exit", "on", ";",
                  "set", "-g", "status", "off", ";", "new-session", "-d", "-x", columns, "-y",
                  lines,
                  "exec " + shlex.join(map(str, words)))
        self.pid = int(self.ask("pane_pid"))

    def tmux(self, *words: Any) -> str:
        return run("tmux", "-u", "-f/dev/null", "-S", self._socket, *words).stdout

    def ask(self, variable: str) -> str:
        return self.tmux("display", "-p", f"#{{{variable}}}").strip()

    def screen(self, *options: str) -> str:
        """With "-e", colours are there as escape sequences."""
        return self.tmux("capture-pane", "-p", *options)

    def press(self, *keys: str) -> None:
        self.tmux("send-keys", *keys)

    def resize(self, columns: int, lines: int) -> None:
        self.tmux("resize-window", "-x", columns, "-y", lines)

    def shows(self, wanted: Union[str, Callable[[str], Any]]) -> str:
        """Waits for a screen that has this text, or passes this test."""
        def look() -> str:
            screen = self.screen()
            return screen if (wanted(screen) if callable(wanted) else wanted in screen) else ""

        try:
            return wait_for(look, f"{wanted!r} on the screen")
        except TimeoutError as error:
            raise AssertionError(f"{error}\n{self.screen()}") from None

    def close(self) -> None:
        self.tmux("kill-server")
