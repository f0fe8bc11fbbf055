"""A client for the GitHub REST endpoints that the watcher reads."""

from __future__ import annotations

import re
from typing import Any
from urllib.parse import urlencode, urljoin, urlsplit

from kxm_compile.base.errors import KxmError
from kxm_exec.client.retry import Clock, RequestRetryPolicy
from kxm_exec.client.transport import Response, Unreachable, build_path, fetch_response

DEFAULT_URL = "https://api.github.com"

_TIMEOUT_SECONDS = 15
MAX_PAGES = 100
MAX_REDIRECTS = 3
_NEXT_LINK = re.compile(r'<([^<>]*)>\s*;\s*rel="next"')


class GitHubError(KxmError):
    """GitHub returned an error status or a malformed response."""

    def __init__(self, code: str, message: str, status: int = 200) -> None:
        super().__init__(code, message)
        self.status = status


class RateLimitError(Exception):
    """GitHub rejects requests for the next `delay_seconds`."""

    def __init__(self, delay_seconds: float) -> None:
        self.delay_seconds = max(delay_seconds, 1)


def is_outage(error: BaseException) -> bool:
    """Return whether `error` is a connection failure or a server error."""
    if isinstance(error, GitHubError):
        return error.status >= 500 and error.status != 501
    return isinstance(error, Unreachable)


class PullRequest:
    """Reads a pull request's checks. The token is sent only to the origin of `api_url`.

    Every request raises `GitHubError`, `RateLimitError` or `Unreachable` on failure.
    """

    def __init__(self, api_url: str, token: str, repo: str, number: int, clock: Clock) -> None:
        self._repository_url = api_url + build_path("repos", *repo.split("/"))
        self._number = number
        self._clock = clock
        self._retry_policy = RequestRetryPolicy(
            is_outage, timeout_seconds=0, min_attempts=3, clock=clock
        )
        self._headers = {
            "authorization": f"Bearer {token}",
            "accept": "application/vnd.github+json",
            "x-github-api-version": "2022-11-28",
        }

    def get_head_sha(self) -> str:
        """Return the SHA of the pull request's current head commit."""
        url = f"{self._repository_url}/pulls/{self._number}"
        match self._fetch_with_retry(url, "github_pr_unavailable", "pull requests").parse_json():
            case {"head": {"sha": str(sha)}} if sha.isascii() and sha.isalnum():
                return sha
        raise GitHubError("github_head_unavailable", f"{url} names no head commit")

    def list_check_runs(self, sha: str) -> list[dict[str, Any]]:
        """Return the check runs of commit `sha`."""
        return self._fetch_all_pages(
            f"{self._repository_url}/commits/{sha}/check-runs", "check_runs", "checks"
        )

    def list_statuses(self, sha: str) -> list[dict[str, Any]]:
        """Return the commit statuses of commit `sha`."""
        return self._fetch_all_pages(
            f"{self._repository_url}/commits/{sha}/status", "statuses", "commit statuses"
        )

    def list_workflow_runs(self, sha: str) -> list[dict[str, Any]]:
        """Return the GitHub Actions runs of commit `sha`."""
        runs = self._fetch_all_pages(
            f"{self._repository_url}/actions/runs", "workflow_runs", "actions", head_sha=sha
        )
        return [run for run in runs if run.get("head_sha", sha) == sha]

    def list_check_suites(self, sha: str) -> list[dict[str, Any]]:
        """Return the check suites of commit `sha`."""
        return self._fetch_all_pages(
            f"{self._repository_url}/commits/{sha}/check-suites", "check_suites", "checks"
        )

    def _fetch_all_pages(
        self, base_url: str, key: str, permission: str, **filters: str
    ) -> list[dict[str, Any]]:
        code = "github_checks_unavailable"
        items: list[dict[str, Any]] = []
        next_url = None
        for page in range(1, MAX_PAGES + 1):
            query = urlencode({**filters, "per_page": 100, "page": page})
            url = next_url or f"{base_url}?{query}"
            response = self._fetch_with_retry(url, code, permission)
            body = response.parse_json() or {}
            page_items, total_count = body.get(key), body.get("total_count")
            if not (
                isinstance(page_items, list) and all(isinstance(item, dict) for item in page_items)
            ):
                raise GitHubError(code, f"{url} returned no list of {permission}")
            items += page_items
            next_link = _NEXT_LINK.search(response.headers.get("link", ""))
            if not next_link and not (isinstance(total_count, int) and len(items) < total_count):
                return items
            if not page_items:
                raise Unreachable(code, f"the list of {permission} changed during pagination")
            next_url = self._resolve_same_origin_url(url, next_link[1]) if next_link else None
        raise GitHubError(code, f"the {permission} exceed {MAX_PAGES} pages")

    def _fetch_with_retry(self, url: str, code: str, permission: str) -> Response:
        return self._retry_policy.call_with_retry(
            lambda: self._fetch_resource(url, code, permission)
        )

    def _fetch_resource(self, url: str, code: str, permission: str) -> Response:
        for _ in range(MAX_REDIRECTS + 1):
            response = fetch_response("GET", url, self._headers, None, _TIMEOUT_SECONDS)
            # A renamed repository redirects to its new URL.
            location = 300 <= response.status < 400 and response.headers.get("location")
            if not (location and (target := self._resolve_same_origin_url(url, location))):
                break
            url = target
        if response.status == 200:
            return response
        error_text = str((response.parse_json() or {}).get("message", ""))[:200]
        if (delay_seconds := self._get_rate_limit_delay(response, error_text)) is not None:
            raise RateLimitError(delay_seconds)
        message = f"{url} returned {response.status} {error_text}".rstrip()
        if response.status in (401, 403, 404):
            message += f"; check --repo and --pr, and that the token may read {permission}"
        raise GitHubError(code, message, response.status)

    def _get_rate_limit_delay(self, response: Response, error_text: str) -> float | None:
        """Return the seconds until the rate limit resets, or None for any other error."""
        if response.status not in (403, 429):
            return None
        retry_after = response.headers.get("retry-after", "")
        remaining_count = response.headers.get("x-ratelimit-remaining", "")
        reset_time = response.headers.get("x-ratelimit-reset", "")
        if retry_after.isdecimal():
            return int(retry_after)
        if remaining_count == "0" and reset_time.isdecimal():
            return int(reset_time) - self._clock.now()
        return 60 if response.status == 429 or "rate limit" in error_text.lower() else None

    def _resolve_same_origin_url(self, base_url: str, link: str) -> str | None:
        try:
            url = urljoin(base_url, link)
            return url if urlsplit(url)[:2] == urlsplit(self._repository_url)[:2] else None
        except ValueError:
            return None
