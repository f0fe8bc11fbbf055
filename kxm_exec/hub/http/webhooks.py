"""The signed start and signal routes. Signatures are verified on raw bytes, before parsing."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from hashlib import sha256
from typing import NoReturn, TypeVar
from urllib.parse import unquote_to_bytes

from kxm_compile.base import hub_text
from kxm_compile.model.template import MAX_PAYLOAD_BYTES
from kxm_exec import signing
from kxm_exec.hub.http.request import RequestContext, parse_json_object
from kxm_exec.hub.http.router import HttpResult, Operation, Router
from kxm_exec.hub.model.definition import HubDefinition
from kxm_exec.hub.model.errors import HttpError
from kxm_exec.hub.model.records import Json, WebhookDelivery
from kxm_exec.hub.model.run import HubRun
from kxm_exec.hub.services import deliveries, fields, runs, starts, waits

T = TypeVar("T")

_FORM_MEDIA_TYPE = "application/x-www-form-urlencoded"
_DELIVERY_HEADERS = {"jira": "x-atlassian-webhook-identifier", "github": "x-github-delivery"}
_MAX_FORM_FIELDS = 16
# Ends before a `%`, so that no escape is split.
_FORM_SLICE = re.compile(rb"(?s).{1,65536}[^%]*")

route = Router()


@route.register_parser("POST", "/v1/webhooks/{definition}", MAX_PAYLOAD_BYTES)
def parse_start_request(context: RequestContext, definition_id: str) -> Operation:
    definition, secrets = context.hub.endpoints.get_start_endpoint(definition_id)
    source = definition.webhook.source
    body = context.get_body(_FORM_MEDIA_TYPE) if source == "github" else context.get_body()
    is_provider_signed = (
        source != "generic" and signing.SIGNATURE_HEADER not in context.request.headers
    )
    if is_provider_signed:
        header = _DELIVERY_HEADERS[source]
        context.delivery_id = (
            hub_text.trim_whitespace(context.get_header(header)) or sha256(body).hexdigest()
        )
        signature = context.get_header("x-hub-signature-256") or context.get_header(
            "x-hub-signature"
        )
        _verify_with_any(secrets, lambda secret: signing.verify_body(secret, signature, body))
        fields.validate_text(context.delivery_id, header, signing.MAX_DELIVERY_ID_LENGTH)
    else:
        context.delivery_id = _verify_signature(
            context, secrets, signing.Scope(definition_id), body
        )
    context.error_bucket = ("rejected", definition_id, context.client_address)
    is_form = context.media_type == _FORM_MEDIA_TYPE
    try:
        payload = _parse_form_payload(body) if is_form else parse_json_object(body)
    except HttpError as error:
        # A new error, because the traceback of the original references the body.
        rejection = HttpError(error.status, error.code, str(error))
        return partial(_reject_start, context, definition_id, rejection)
    # Masking the whole payload would take longer than storing the run.
    payload = definition.matcher.select_fields(payload)
    delivery = WebhookDelivery(
        context.delivery_id, body, payload, context.get_header("x-github-event"), is_provider_signed
    )
    return partial(_handle_start, context, definition, context.hub.masker.mask_delivery(delivery))


@route.register_parser("POST", "/v1/webhooks/{definition}/runs/{run}/signals/{key}")
def parse_signal_request(
    context: RequestContext, definition_id: str, run_id: str, signal_key: str
) -> Operation:
    key = waits.parse_signal_key(signal_key)
    secrets, body = context.hub.endpoints.get_signal_secrets(definition_id), context.get_body()
    context.delivery_id = _verify_signature(
        context, secrets, signing.Scope(definition_id, run_id, signal_key), body
    )
    context.error_bucket = ("rejected", definition_id, context.client_address)
    delivery = context.hub.masker.mask_delivery(
        WebhookDelivery(context.delivery_id, body, parse_json_object(body))
    )
    return partial(_handle_signal, context, definition_id, run_id, key, delivery)


def describe_rejection(context: RequestContext, error: HttpError | signing.SignatureError) -> Json:
    """Return the log fields of a rejected delivery. The sender may be unauthenticated."""
    headers = (signing.DELIVERY_HEADER, *_DELIVERY_HEADERS.values())
    identifiers = dict(
        zip(("definitionId", "runId", "signalKey"), context.path_fields, strict=False)
    )
    identifiers["deliveryId"] = context.delivery_id or next(
        filter(None, map(context.get_header, headers)), ""
    )
    log_fields = {
        name: context.hub.masker.mask_json(value)[: signing.MAX_DELIVERY_ID_LENGTH]
        for name, value in identifiers.items()
        if value
    }
    # That error's message quotes a key of the evidence, which the log must not contain.
    quotes_body = error.code == "invalid_workflow_evidence"
    return log_fields | {"cause": error.code if quotes_body else str(error)}


def _handle_start(
    context: RequestContext, definition: HubDefinition, delivery: WebhookDelivery
) -> HttpResult:
    # Only a delivery that starts a run counts, so that other deliveries cannot exhaust the limit.
    bucket = ("start", definition.graph.id, context.client_address)
    handler = starts.DeliveryHandler(context.hub, definition, delivery)
    try:
        response = handler.handle_webhook(partial(context.charge_quota, bucket))
    except HttpError as error:
        handler.record_result("rejected", cause=error.code)
        raise
    if response and "run" in response:
        return 202, response
    context.report_quota(bucket)
    return 200 if response else 204, response


def _reject_start(context: RequestContext, definition_id: str, error: HttpError) -> NoReturn:
    delivery_id = context.hub.masker.mask_json(context.delivery_id)
    deliveries.record_delivery(
        context.hub, definition_id, delivery_id, "rejected", {"cause": error.code}
    )
    raise error


def _handle_signal(
    context: RequestContext, definition_id: str, run_id: str, key: str, delivery: WebhookDelivery
) -> HttpResult:
    hub = context.hub
    path_fields = hub.masker.mask_json({"runId": run_id, "signalKey": key})
    path_fields["runId"] = path_fields["runId"][: signing.MAX_DELIVERY_ID_LENGTH]
    record_result = partial(deliveries.record_delivery, hub, definition_id, delivery.id)
    try:
        run = runs.load_run(hub, run_id, definition_id)
        path_fields["runId"] = run.id  # The path may have only a prefix.
        status, response = _apply_signal(context, definition_id, run, key, delivery)
    except HttpError as error:
        record_result("rejected", path_fields | {"cause": error.code})
        raise
    record_result("duplicate" if response["duplicate"] else "signalled", path_fields)
    return status, response


def _apply_signal(
    context: RequestContext, definition_id: str, run: HubRun, key: str, delivery: WebhookDelivery
) -> tuple[int, Json]:
    hub, bucket = context.hub, ("signal", definition_id, context.client_address)
    receipts = run.record.get("signalReceipts", ())
    if all(receipt["deliveryId"] != delivery.id for receipt in receipts):
        context.require_quota(bucket)
    response = waits.apply_signal(hub, run, key, delivery)
    if response["duplicate"]:
        context.report_quota(bucket)
        identifiers = {"runId": run.id, "definitionId": definition_id, "deliveryId": delivery.id}
        hub.log_event("workflow_signal_duplicate", **identifiers, cause="duplicate")
        return 200, response
    context.charge_quota(bucket)
    return 202 if response["resumed"] else 200, response


def _verify_signature(
    context: RequestContext, secrets: Sequence[str], scope: signing.Scope, body: bytes
) -> str:
    names = signing.SIGNATURE_HEADER, signing.TIMESTAMP_HEADER, signing.DELIVERY_HEADER
    headers = {name: context.get_header(name) for name in names}
    now_ms = context.hub.clock()
    return _verify_with_any(
        secrets, lambda secret: signing.verify_request(secret, scope, headers, body, now_ms)
    )


def _verify_with_any(secrets: Sequence[str], verify: Callable[[str], T]) -> T:
    """Return the result for the first accepted secret. Raises the current secret's error."""
    try:
        return verify(secrets[0])
    except signing.SignatureError:
        for secret in secrets[1:]:
            with suppress(signing.SignatureError):
                return verify(secret)
        raise


def _parse_form_payload(body: bytes) -> Json:
    """Return the `payload` field. `parse_qs` would allocate one object per escape sequence."""
    values = [field for field in body.split(b"&", _MAX_FORM_FIELDS) if field[:8] == b"payload="]
    if len(values) != 1 or values[0] == b"payload=" or body.count(b"&") >= _MAX_FORM_FIELDS:
        raise HttpError(400, "invalid_json", "a form must have one payload field, in UTF-8")
    slices = _FORM_SLICE.finditer(values[0], len(b"payload="))
    return parse_json_object(
        b"".join(unquote_to_bytes(match[0].replace(b"+", b" ")) for match in slices)
    )
