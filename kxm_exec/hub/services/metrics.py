"""The hub's metrics, in Prometheus's text format."""

from __future__ import annotations

from collections.abc import Mapping
from types import SimpleNamespace

_EVENT_BY_COUNTER = {
    "webhooks_accepted": "workflow_started",
    "webhooks_ignored": "webhook_ignored",
    "webhooks_duplicate": "webhook_duplicate",
    "workflow_checkpoints": "workflow_checkpoint",
    "workflow_waits": "workflow_wait_started",
    "workflow_signals": "workflow_signal_received",
    "workflow_escalations": "workflow_escalated",
    "workflow_degradations": "workflow_quorum_degradation_approved",
    "workflow_journal_entries": "workflow_journal_recorded",
    "workflows_completed": "workflow_completed",
    "workflows_failed": "workflow_failed",
    "workflows_purged": "workflow_purged",
    "messages_sent": "message_sent",
    "messages_replied": "message_replied",
    "messages_cancelled": "message_cancelled",
    "messages_expired": "message_expired",
    "reloads": "definitions_reloaded",
    "reload_failures": "reload_failed",
    "schedule_failures": "schedule_failed",
    "requests_refused": "request_refused",
    "store_failures": "store_failed",
    "internal_errors": "internal_error",
    "retrospective_failures": "retrospective_failed",
    "archive_failures": "archive_failed",
}
_GAUGE_HELP = {
    "queue_depth": "Runs that no coordinator has taken up.",
    "runs_running": "Runs that a coordinator is working on.",
    "runs_waiting": "Runs that wait for a signal.",
    "oldest_unfinished_run_age_seconds": "The age of the oldest unfinished run, or 0.",
    "online_agents": "Agents that are online.",
    "retrospectives_unwritten": "Finished runs whose last retrospective write failed.",
    "archives_unwritten": "Finished runs whose last archive write failed.",
}


def format_metrics(
    event_counts: Mapping[str, int], dropped_line_count: int, gauges: Mapping[str, float]
) -> str:
    """Return the exposition text. Event counters start from zero with the process."""
    from prometheus_client import generate_latest
    from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

    families: list[Metric] = [
        GaugeMetricFamily(f"kxm_{name}", help_text, gauges[name])
        for name, help_text in _GAUGE_HELP.items()
    ]
    families.append(
        CounterMetricFamily("kxm_cost_usd", "The reported cost of all runs.", gauges["cost_usd"])
    )
    families.append(
        CounterMetricFamily("kxm_log_lines_dropped", "Dropped log lines.", dropped_line_count)
    )
    for name, event in _EVENT_BY_COUNTER.items():
        count = event_counts.get(event, 0)
        families.append(CounterMetricFamily(f"kxm_{name}", f"Events: {event}.", count))
    return generate_latest(SimpleNamespace(collect=lambda: families)).decode()
