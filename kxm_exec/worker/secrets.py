"""Keeps the hub's secrets in a worker's environment out of its harness, log and state."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Iterable, Mapping

from kxm_exec.base.redaction import is_credential_like
from kxm_exec.process import build_child_environment, mask_secrets, read_hub_secret_names
from kxm_exec.process.environment import find_credential_copies, find_credentials


class SecretFilter:
    """Names only accumulate: a secret that one hub configuration removes may return in the next."""

    def __init__(self, project_token: str | None, write_log: Callable[[str], None]) -> None:
        self._write_log = write_log
        self._lock = threading.Lock()
        self._names: set[str] = set()
        self._reported_copies: set[str] = set()
        self.values: set[str] = set()
        """Only credential-like values: masking an ordinary word would corrupt prompts."""
        if project_token and is_credential_like(project_token):
            self.values.add(project_token)
        self.add_names(read_hub_secret_names())

    def add_names(self, names: Iterable[str]) -> None:
        """Treat the environment variables `names` as secrets."""
        # The sets are replaced and not mutated, because other threads iterate over them.
        with self._lock:
            self._names = self._names.union(names)
            self.values = self.values | find_credentials(os.environ, self._names)

    def mask_text(self, text: str) -> str:
        """Return `text` with each secret value replaced."""
        return mask_secrets(text, self.values)

    def build_environment(self, overrides: Mapping[str, str]) -> dict[str, str]:
        """Return a child's environment without the secrets, or copies of them under other names.

        Raises `UsageError` if the file in `KXM_WEBHOOK_WORKFLOWS_FILE` cannot be read.
        """
        copies = find_credential_copies(os.environ, self._names, self.values) - overrides.keys()
        for name in sorted(copies - self._reported_copies):
            self._write_log(f"withholding {name} from the harness: its value contains a secret")
        self._reported_copies |= copies
        return build_child_environment(
            overrides, excluded_names=self._names, excluded_values=self.values
        )
