"""Installs pinned copies of the vendors' programs in an ignored directory."""

import os
import platform
import shutil
import subprocess
import sys
from pathlib import Path

from tests.support import ROOT

INSTALL_DIRECTORY = ROOT / ".vendors"
PACKAGES = {
    "claude": "@anthropic-ai/claude-code@2.1.359",
    "codex": "@openai/codex@0.177.4",
    "pi": "@earendil-works/pi-coding-agent@1.12.0",
}
MIN_NODE_VERSION = (22, 19)
NODE_LINK = INSTALL_DIRECTORY / "node"


def install_programs():
    """Install `PACKAGES`, unless they are installed. No code of theirs is executed."""
    marker = INSTALL_DIRECTORY / "installed.txt"
    package_list = "\n".join(PACKAGES.values())
    if marker.exists() and marker.read_text() == package_list and NODE_LINK.exists():
        return
    INSTALL_DIRECTORY.mkdir(exist_ok=True)
    node = _find_node() or _install_node()
    NODE_LINK.unlink(missing_ok=True)
    NODE_LINK.symlink_to(node)
    options = ["--prefix", INSTALL_DIRECTORY, "--ignore-scripts", "--no-audit", "--no-fund"]
    subprocess.run(
        ["npm", "install", *options, *PACKAGES.values()],
        env=os.environ | {"PATH": f"{node.parent}{os.pathsep}{os.environ['PATH']}"},
        check=True,
    )
    marker.write_text(package_list)


def get_program_path(vendor):
    """Return the path of the pinned executable of `vendor`."""
    modules = INSTALL_DIRECTORY / "node_modules"
    if vendor == "claude":
        # Its entry in `.bin` is a placeholder that only its install script replaces.
        architecture = {"x86_64": "x64", "aarch64": "arm64"}[platform.machine()]
        return modules / f"@anthropic-ai/claude-code-linux-{architecture}/claude"
    return modules / ".bin" / vendor


def _find_node():
    if not (node := shutil.which("node")):
        return None
    version = subprocess.check_output([node, "--version"], text=True)
    major, minor = map(int, version.removeprefix("v").split(".")[:2])
    return Path(node) if (major, minor) >= MIN_NODE_VERSION else None


def _install_node():
    requirement = ".".join(map(str, MIN_NODE_VERSION))
    if not shutil.which("micromamba"):
        sys.exit(f"these tests need Node {requirement} or newer on PATH, or else micromamba")
    prefix = INSTALL_DIRECTORY / "conda"
    options = ["--quiet", "--yes", "--prefix", prefix, "--channel", "conda-forge"]
    subprocess.run(["micromamba", "create", *options, f"nodejs>={requirement},<23"], check=True)
    return prefix / "bin/node"
