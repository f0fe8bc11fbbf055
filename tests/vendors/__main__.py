"""Runs this directory's tests in a private network namespace, with an empty environment.

Usage: python -m tests.vendors [--record] [PYTEST_OPTION...]
"""

import os
import shutil
import sys

from tests.support import ROOT
from tests.vendors.installation import install_programs

_START_LOOPBACK = '"$1" link set lo up && shift && exec "$@"'


def find_tool(name):
    path = shutil.which(name, path=f"{os.environ['PATH']}:/usr/sbin:/sbin")
    return path or sys.exit(f"these tests need Linux and its `{name}` command")


def main():
    unshare, ip = find_tool("unshare"), find_tool("ip")
    install_programs()
    namespaces = ["--net"] if os.geteuid() == 0 else ["--net", "--map-root-user"]
    options = [option for option in sys.argv[1:] if option != "--record"]
    mode = "record" if "--record" in sys.argv else "run"
    pytest = [sys.executable, "-m", "pytest", "-q", "tests/vendors", *options]
    # The tests take Git and the shell tools from this PATH, and give the programs another.
    environment = {"PATH": os.environ["PATH"], "LANG": "C.UTF-8", "TEST_VENDORS": mode}
    os.chdir(ROOT)
    argv = [unshare, *namespaces, "sh", "-c", _START_LOOPBACK, "sh", ip, *pytest]
    os.execve(unshare, argv, environment)


main()
