"""Reports exposed or shared webhook secrets. No message contains a secret's value."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from kxm_compile.diagnostics.document import Location
from kxm_compile.diagnostics.findings import Finding, build_note, build_warning
from kxm_compile.lint.rules.stages import has_github_check_evidence
from kxm_compile.lint.rules.variables import parse_variable_reference
from kxm_compile.model.graph import Node
from kxm_compile.model.workflow import SecretSource, Workflow

_PROVIDERS = {"jira": "Jira", "github": "GitHub"}


def check_webhook_secrets(workflow: Workflow) -> Iterator[Finding]:
    """Yield findings for inline secrets and for a missing signal secret."""
    webhook, document, key_path = workflow.webhook, workflow.document, workflow.graph.key_path
    assert webhook
    for field, secret in (("secret", webhook.secret), ("signalSecret", webhook.signal_secret)):
        if secret and secret.literal:
            hint = f"rotate the secret, move it to a variable, and set `{field}Env` to its name"
            if parse_variable_reference(secret.literal):
                hint = f"variables are not expanded here: set `{field}Env` to the variable name"
            yield build_warning(
                "secret_inline",
                f"`{field}` is stored in plain text in the definition, "
                "visible to every reader of the file",
                document.locate_key(*key_path, field),
                help=hint,
            )
    if webhook.signal_secret is None and webhook.secret:
        provider = _PROVIDERS.get(webhook.source)
        if provider or any(map(_can_receive_signals, workflow.graph.nodes)):
            yield build_note(
                "signal_secret_missing",
                f"signals are signed with the start secret, which {provider or 'every sender'} has",
                _locate_secret(workflow, "secret", webhook.secret),
                help="set `signalSecretEnv` to a separate secret",
            )


def _can_receive_signals(node: Node) -> bool:
    can_escalate = bool(node.retry and node.retry.escalate_after)
    requires_signal = any(requirement.is_signal_only for requirement in node.evidence)
    return (
        can_escalate
        or requires_signal
        or has_github_check_evidence(node)
        or "kxm_workflow_wait" in node.instructions
    )


def check_shared_secrets(workflows: Sequence[Workflow]) -> Iterator[Finding]:
    """Yield a warning for each start secret that also signs signals or starts another project."""
    webhooks = [(workflow, workflow.webhook) for workflow in workflows if workflow.webhook]
    workflows_by_secret = {
        webhook.secret: (workflow, webhook) for workflow, webhook in reversed(webhooks)
    }
    for workflow, webhook in webhooks:
        for field, secret in (("secret", webhook.secret), ("signalSecret", webhook.signal_secret)):
            if secret is None or secret not in workflows_by_secret:
                continue
            started_workflow, started_webhook = workflows_by_secret[secret]
            if field == "signalSecret":
                capability = f"report a check of `{workflow.graph.id}` as passed"
            elif started_webhook.project != webhook.project:
                capability = f"start runs in project `{webhook.project}` too"
            else:
                continue
            yield build_warning(
                "secret_shared",
                f"this secret starts `{started_workflow.graph.id}`, "
                "so the sender of those deliveries "
                f"can {capability}",
                _locate_secret(workflow, field, secret),
                help="use a separate secret",
                related=(_locate_secret(started_workflow, "secret", secret, "the same secret"),),
            )


def _locate_secret(
    workflow: Workflow, field: str, secret: SecretSource, label: str = ""
) -> Location:
    key = f"{field}Env" if secret.variable else field
    return workflow.document.locate_key(*workflow.graph.key_path, key, label=label)
