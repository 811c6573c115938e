"""`python3 -m lab COMMAND…` runs a command with the lab's network and servers up."""

import subprocess
import sys

from .internet import Internet
from .servers import Web
from .system import STATE
from .upstream import Upstream

internet = Internet()
Upstream(internet.netns)
(STATE / "www").mkdir()
Web(internet.netns, STATE / "www")
sys.exit(subprocess.call(sys.argv[1:] or ["bash"]))
