"""Runs `kxm` on a pseudo-terminal."""

import fcntl
import os
import pty
import select
import termios
from contextlib import suppress

from tests.support import wait_until


class Terminal:
    def __init__(self, project, *arguments):
        self._master_fd, slave_fd = pty.openpty()
        self.process = project.spawn_kxm(
            *arguments,
            stdin=slave_fd,
            stdout=slave_fd,
            env=os.environ | {"TERM": "xterm"},
            start_new_session=True,
            preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
        )
        os.close(slave_fd)
        self._buffer = ""

    def read_until(self, text):
        """Consume the output through `text`, and return the part before it."""

        def has_text():
            with suppress(OSError):
                while select.select([self._master_fd], [], [], 0)[0]:
                    self._buffer += os.read(self._master_fd, 65536).decode()
            return text in self._buffer

        try:
            wait_until(has_text)
        except AssertionError as error:
            error.add_note(f"expected {text!r}; the terminal shows:\n{self._buffer}")
            raise
        output, _, self._buffer = self._buffer.partition(text)
        return output

    def send_keys_after(self, prompt, keys):
        """Wait for `prompt`, send `keys` and return the output before the prompt."""
        output = self.read_until(prompt)
        os.write(self._master_fd, keys.encode())
        return output
