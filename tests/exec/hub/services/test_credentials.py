"""The hub stores none of its credentials, and saved tokens belong to one store."""

import json
import shutil

from kxm_exec.base.database import Database
from kxm_exec.base.hub_workspace import get_archive_path
from kxm_exec.hub.reports import retrospective
from kxm_exec.hub.services import agents
from kxm_exec.hub.services.tokens import get_tokens_path
from kxm_exec.hub.store.sqlite.migrations import FORMAT
from kxm_exec.queries import hub_runs
from tests.support import build_hub_definition, build_stage, run_kxm, wait_until, write_files
from tests.support.hubs import (
    ADMIN_TOKEN,
    PROJECT_TOKEN,
    SIGNAL_SECRET,
    START_SECRET,
    build_bearer_header,
    start_hub_process,
)

DEFINITIONS = [build_hub_definition(build_stage("work"))]
WEEK_MS = 7 * 86_400_000


def send_registration(hub, token, **headers):
    body = {"name": "coordinator", "project": "product"}
    return hub.request("POST", "/v1/agents/register", body, build_bearer_header(token) | headers)


def start_hub_with_saved_tokens(directory, project_token=None):
    directory.mkdir(exist_ok=True)
    projects = json.dumps({"product": project_token}) if project_token else ""
    return start_hub_process(directory, DEFINITIONS, KXM_AUTH_TOKEN="", KXM_PROJECT_TOKENS=projects)


def test_registration_names_the_secret_variables(start_hub):
    hub = start_hub(settings={"COPY": START_SECRET, "EDITOR": "vi"})
    first = send_registration(hub, PROJECT_TOKEN).body
    second = send_registration(hub, PROJECT_TOKEN, **{"x-kxm-agent-key": first["agentKey"]}).body
    expected = ["COPY", "KXM_AUTH_TOKEN", "KXM_PROJECT_TOKENS", "SIGNAL_SECRET", "START_SECRET"]
    if hub.server.hub.store.is_shared:
        expected = sorted([*expected, "KXM_DATABASE_URL", "PGPASSWORD"])
    assert first["secretEnvNames"] == second["secretEnvNames"] == expected


def test_no_field_stores_a_credential(start_hub):
    stages = build_stage("a"), build_stage("b"), build_stage("c")
    hub = start_hub(*stages)
    revoked_key = hub.register_agent("peer").key
    hub = start_hub(*stages)
    agent, peer = hub.register_agent(), hub.register_agent("peer")
    credentials = [ADMIN_TOKEN, PROJECT_TOKEN, START_SECRET, SIGNAL_SECRET]
    credentials += [agent.key, peer.key, revoked_key]
    text = " ".join(credentials)
    run_id = hub.start_run({"task": text, "event": agent.key}, delivery=START_SECRET)
    assert (
        hub.deliver_webhook({"task": text, "event": agent.key}, delivery=START_SECRET).status == 200
    )
    registration = {"name": ADMIN_TOKEN, "project": "product", "purpose": text, "host": peer.key}
    entry = {"category": "error", "area": "gates", "summary": text, "details": text}
    message = {"idempotencyKey": agent.key, "correlationId": PROJECT_TOKEN}
    message_reply = agent.send_message("peer", text, **message)
    replies = [
        message_reply,
        agent.send_message("peer", text, **message),
        peer.send_reply(message_reply.body["message"]["id"], text),
        hub.request(
            "POST", "/v1/agents/register", registration, build_bearer_header(PROJECT_TOKEN)
        ),
        agent.post(f"/workflows/{run_id}/journal", **entry, evidence=[text]),
        agent.post_checkpoint(run_id, "a", summary=text, evidence={PROJECT_TOKEN: text}),
        agent.post_wait(run_id, "b", summary=text, evidence={"log": text}),
        hub.send_signal(run_id, summary=text, evidence={"url": text}, delivery=SIGNAL_SECRET),
        hub.request_as_admin("POST", f"/v1/workflows/{run_id}/cancel", reason=text),
    ]
    assert [reply.status for reply in replies] == [202, 200, 200, 201, 201, 200, 202, 202, 200]
    hub.request("GET", "/missing", None, {"x-request-id": agent.key})
    hub.advance_clock(WEEK_MS)
    wait_until(lambda: hub.find_log_lines("workflow_purged"))
    paths = [get_archive_path(run_id), *(hub.directory / ".kxm").rglob("*.*")]
    written_bytes = b"".join(path.read_bytes() for path in paths) + json.dumps(hub.lines).encode()
    written_bytes += hub.dump_store().encode()
    assert [value for value in credentials if value.encode() in written_bytes] == []


def test_key_without_a_checksum_is_masked_but_a_similar_string_is_not(start_hub, monkeypatch):
    old_key, cache_key = "key_" + "a" * 32, "key_" + "b" * 32
    monkeypatch.setattr(agents, "generate_agent_key", lambda: old_key)
    agent = start_hub().register_agent()
    agent.hub = start_hub()
    agent.hub.start_run({"task": f"{old_key} {cache_key}"})
    assert f"[redacted] {cache_key}" in agent.get_inbox()[0]["content"]


def test_export_masks_an_agent_key_in_an_old_journal(start_hub_with_run):
    hub, agent, run_id = start_hub_with_run()
    agent.post_checkpoint(run_id, "work", "failed")
    run, [entry] = hub_runs.get_run(run_id, hub.directory / ".kxm")
    entry["summary"] = f"curl -H 'x-kxm-agent-key: {agent.key}'"
    assert agent.key not in "".join(retrospective.render_retrospective(run, [entry], "now"))


def test_token_that_is_also_a_project_name_stays_usable(start_hub):
    settings = {"KXM_PROJECT_TOKENS": '{"production-2": "production-2"}'}
    hub = start_hub(project="production-2", settings=settings)
    agent = hub.register_agent(project="production-2", token="production-2")
    assert agent.post_checkpoint(hub.start_run(), "work").body["completed"]


def test_dictionary_word_token_is_reported_and_not_masked(start_hub):
    settings = {"KXM_PROJECT_TOKENS": '{"product": "development"}', "NODE_ENV": "development"}
    hub = start_hub(settings=settings)
    [warning] = hub.find_log_lines("weak_token")
    assert (warning["variable"], warning["project"]) == ("KXM_PROJECT_TOKENS", "product")
    assert "development" not in json.dumps(hub.lines)
    agent = hub.register_agent(token="development")
    run_id = hub.start_run({"task": "config/development.yml"})
    assert "config/development.yml" in agent.get_inbox()[0]["content"]
    assert agent.post_wait(run_id, "work", "deploy-development").status == 202
    assert hub.send_signal(run_id, "deploy-development", summary="On development.").status == 200
    path = hub.directory / f".kxm/assets/retrospectives/{run_id}.md"
    wait_until(path.exists)
    assert "On development." in path.read_text(encoding="utf-8")
    reply = send_registration(hub, "development", **{"x-kxm-agent-key": agent.key})
    assert "NODE_ENV" not in reply.body["secretEnvNames"]


def test_every_file_is_private(tmp_path):
    with start_hub_with_saved_tokens(tmp_path / "hub", PROJECT_TOKEN) as hub:
        agent, run_id = hub.register_agent(), hub.start_run()
        agent.post_checkpoint(run_id, "work")
        wait_until((hub.directory / f".kxm/assets/retrospectives/{run_id}.md").exists)
        assert run_kxm("workflow", "export", run_id, cwd=hub.directory).returncode == 0
        paths = [*(hub.directory / ".kxm").rglob("*"), *get_tokens_path().parents[1].rglob("*")]
        assert [path for path in paths if path.stat().st_mode & 0o077] == []


def test_each_store_has_its_own_tokens(tmp_path):
    with start_hub_with_saved_tokens(tmp_path / "production", "production-token"):
        admin_token = json.loads(get_tokens_path().read_bytes())["admin"]
    with start_hub_with_saved_tokens(tmp_path / "staging", "staging-token") as staging:
        assert (
            staging.request("GET", "/metrics", None, build_bearer_header(admin_token)).status == 401
        )
        with start_hub_with_saved_tokens(tmp_path / "production") as production:
            assert send_registration(production, "staging-token").status == 401
            assert send_registration(production, "production-token").status == 201
            assert (
                production.request("GET", "/metrics", None, build_bearer_header(admin_token)).status
                == 200
            )
            staging.register_agent(token="staging-token")
            for hub in (staging, production):
                environment = {"KXM_SERVER_URL": hub.url}
                result = run_kxm(
                    "workflow", "cancel", hub.start_run(), env=environment, cwd=tmp_path
                )
                assert result.returncode == 0, result.stderr


def test_moved_store_keeps_its_tokens_and_a_copy_does_not(tmp_path):
    with start_hub_with_saved_tokens(tmp_path / "original", "production-token"):
        pass
    shutil.copytree(tmp_path / "original", tmp_path / "copy")
    with start_hub_with_saved_tokens(tmp_path / "copy") as hub:
        assert send_registration(hub, "production-token").status == 401
    (tmp_path / "original").rename(tmp_path / "moved")
    with start_hub_with_saved_tokens(tmp_path / "moved") as hub:
        assert send_registration(hub, "production-token").status == 201


def test_legacy_tokens_are_inherited_only_by_version_1_stores(tmp_path):

    shared_tokens = {"admin": ADMIN_TOKEN, "projects": {"product": "shared-token"}}
    write_files(get_tokens_path().parent, {get_tokens_path().name: shared_tokens})
    for name in ("first", "second"):
        version_1 = FORMAT._replace(migrations=FORMAT.migrations[:1])
        Database(tmp_path / name / ".kxm/state/hub.db", version_1).close()
    with start_hub_with_saved_tokens(tmp_path / "new") as hub:
        assert send_registration(hub, "shared-token").status == 401
    with start_hub_with_saved_tokens(tmp_path / "first", "rotated-token") as hub:
        assert hub.request_as_admin("GET", "/metrics").status == 200
    with start_hub_with_saved_tokens(tmp_path / "second") as hub:
        assert send_registration(hub, "shared-token").status == 201


def test_configured_admin_token_is_not_saved_and_a_damaged_file_is_reported(tmp_path):
    with start_hub_process(tmp_path, DEFINITIONS):
        assert ADMIN_TOKEN not in get_tokens_path().read_text(encoding="utf-8")
    get_tokens_path().write_text("[]", encoding="utf-8")
    result = run_kxm("hub", "start", env={"KXM_PORT": "0"}, cwd=tmp_path)
    assert result.returncode == 1 and f"{get_tokens_path()} is damaged" in result.stderr
