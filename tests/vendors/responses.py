"""What the mock model can be scripted to do. Each wire format translates these."""

import json
from dataclasses import dataclass

INPUT_TOKENS, OUTPUT_TOKENS = 1000, 100
"""The usage that each response reports."""


@dataclass
class Text:
    text: str


@dataclass
class ReadFile:
    path: str


@dataclass
class WriteFile:
    path: str
    content: str


@dataclass
class RunCommand:
    command: str


@dataclass
class CallMcpTool:
    server: str
    name: str
    arguments: dict


@dataclass
class HttpError:
    """The provider's error for `failure_class`."""

    failure_class: str


class Disconnect:
    """Starts a response, and closes the connection in the middle of it."""


class Hang:
    """Sends nothing until the server stops."""


def build_reply(outcome="passed", summary="It is done."):
    return Text(json.dumps({"outcome": outcome, "summary": summary}))
