"""What Postern takes for an attached container, with no engine."""

import json
import os
from pathlib import Path
from typing import Any

from . import addresses as at
from .box import Box
from .product import attach_as_an_engine_does, postern
from .system import CGROUPS, Cgroup

RECORDS = Path("/var/lib/postern/attached")
TOP = "engine.slice"


class StandIn(Box):
    """Its cgroup is new at each start, and named by `place`, in which {} stands for its id."""

    def __init__(self, place: str) -> None:
        super().__init__()
        self.id = os.urandom(32).hex()
        self.place = f"{TOP}/{place.format(self.id)}"
        self.restart()

    def restart(self) -> None:
        self.cgroup.remove()
        (CGROUPS / self.place).parent.mkdir(parents=True, exist_ok=True)
        self.cgroup = Cgroup(self.place)

    def follow(self, **fields: Any) -> None:
        """As `postern attach` does; with again=True, as the daemon's watcher does."""
        postern("run", "--", "true")  # for a daemon
        RECORDS.mkdir(parents=True, exist_ok=True)
        (RECORDS / f"{self.id}.json").write_text(json.dumps({"socket": "/run/none", "policy": ""}))
        attach_as_an_engine_does(self, at.API4, kind="attach", container_id=self.id, raw=1,
                                 **fields)
