"""A FAKE GitHub API on loopback. It serves one pull request, with one check: `ci`."""

import json
import os
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer


class FakeGitHub(HTTPServer):
    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.push_commit("success")
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def push_commit(self, conclusion: str) -> None:
        """Add a commit whose check is in progress at the first poll, then has `conclusion`."""
        self.head_sha = os.urandom(20).hex()
        self.check_states = [
            {"status": "in_progress"},
            {"status": "completed", "conclusion": conclusion},
        ]

    def build_response(self, path: str) -> dict:
        if path.endswith("/check-runs"):
            state = self.check_states[0]
            if len(self.check_states) > 1:
                del self.check_states[0]
            return {"total_count": 1, "check_runs": [{"id": 1, "name": "ci", **state}]}
        if path.endswith("/status"):
            return {"total_count": 0, "statuses": []}
        if path.endswith("/actions/runs"):
            return {"total_count": 0, "workflow_runs": []}
        return {"head": {"sha": self.head_sha}}

    def __exit__(self, *_: object) -> None:
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    server: FakeGitHub

    def do_GET(self) -> None:
        self.send_response(200)
        self.end_headers()
        response = self.server.build_response(self.path.partition("?")[0])
        self.wfile.write(json.dumps(response).encode())

    def log_message(self, *_: object) -> None:
        """Suppress the access log."""
