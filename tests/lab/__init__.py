"""The lab that the tests, the demo and the benchmark share. See docs/testing.md."""

import os

if not os.path.exists("/run/lab/sealed"):
    raise ImportError("this changes the network and cgroups: run it through tests/lab/enter")
