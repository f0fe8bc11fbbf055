"""The language server over standard input and output, with a real client."""

import asyncio
import json
import shutil
import sys
from pathlib import Path

import pytest
import pytest_lsp
from lsprotocol import types
from pygls.exceptions import JsonRpcException
from pygls.uris import to_fs_path

from kxm_compile.lint import lint
from kxm_compile.testing import run_tests
from tests.support import build_hub_definition, build_stage

EXAMPLES = Path(__file__).parents[3] / "examples"
WORKFLOW = "workflows/default.yaml"
pytestmark = pytest.mark.asyncio(loop_scope="module")


@pytest_lsp.fixture(
    scope="module",
    config=pytest_lsp.ClientServerConfig(server_command=[sys.executable, "-m", "kxm_exec", "lsp"]),
)
async def client(lsp_client: pytest_lsp.LanguageClient):
    edit = types.WorkspaceEditClientCapabilities(
        document_changes=True, resource_operations=["create", "rename"]
    )
    capabilities = types.ClientCapabilities(types.WorkspaceClientCapabilities(workspace_edit=edit))
    await lsp_client.initialize_session(types.InitializeParams(capabilities))
    yield
    await lsp_client.shutdown_session()


class Editor:
    def __init__(self, client, directory):
        self.client, self.directory = client, directory
        self.texts = {}

    def get_uri(self, name):
        return (self.directory / name).as_uri()

    def read_file(self, name):
        return (self.directory / name).read_text(encoding="utf-8")

    def set_text(self, name, text):
        uri = self.get_uri(name)
        if name in self.texts:
            change = types.TextDocumentContentChangeWholeDocument(text)
            identifier = types.VersionedTextDocumentIdentifier(2, uri)
            params = types.DidChangeTextDocumentParams(identifier, [change])
            self.client.text_document_did_change(params)
        else:
            item = types.TextDocumentItem(uri, "yaml", 1, text)
            self.client.text_document_did_open(types.DidOpenTextDocumentParams(item))
        self.texts[name] = text

    def locate_text(self, name, prefix):
        """Return the request parameters for the position after the first `prefix`."""
        if name not in self.texts:
            self.set_text(name, self.read_file(name))
        text = self.texts[name]
        lines = text[: text.index(prefix) + len(prefix)].split("\n")
        position = types.Position(len(lines) - 1, len(lines[-1].encode("utf-16-le")) // 2)
        identifier = types.TextDocumentIdentifier(self.get_uri(name))
        return {"text_document": identifier, "position": position}

    async def wait_for_code(self, name, code, is_present=True):
        async with asyncio.timeout(20):
            while True:
                diagnostics = self.client.diagnostics.get(self.get_uri(name), ())
                matches = [diagnostic for diagnostic in diagnostics if diagnostic.code == code]
                if bool(matches) == is_present:
                    return matches
                await asyncio.sleep(0.01)

    async def rename_symbol(self, name, prefix, new_name):
        params = types.RenameParams(**self.locate_text(name, prefix), new_name=new_name)
        return await self.client.text_document_rename_async(params)


@pytest.fixture
def editor(client, tmp_path):
    shutil.copytree(EXAMPLES / "repair", tmp_path / "my project")
    return Editor(client, tmp_path / "my project" / ".kxm")


def apply_workspace_edit(edit):
    """Apply `edit` on disk. The edited lines must be ASCII."""
    changes = list((edit.changes or {}).items())
    for change in edit.document_changes or ():
        if isinstance(change, types.TextDocumentEdit):
            changes.append((change.text_document.uri, change.edits))
        elif isinstance(change, types.CreateFile):
            Path(to_fs_path(change.uri)).touch()
    for uri, text_edits in changes:
        path = Path(to_fs_path(uri))
        text = path.read_text(encoding="utf-8")
        lines = text.splitlines(keepends=True)
        for text_edit in reversed(text_edits):
            start, end = (
                len("".join(lines[: position.line])) + position.character
                for position in (text_edit.range.start, text_edit.range.end)
            )
            text = text[:start] + text_edit.new_text + text[end:]
        path.write_text(text, encoding="utf-8")
    for change in edit.document_changes or ():
        if isinstance(change, types.RenameFile):
            Path(to_fs_path(change.old_uri)).rename(to_fs_path(change.new_uri))


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
async def test_diagnostic_range_counts_utf16_units(editor, newline):
    line = '  - {description: "😀😀", id: new, kind: agent, agent: writr, on: {passed: verify}}\n'
    text = editor.read_file(WORKFLOW).replace("  - id: verify", line + "  - id: verify")
    editor.set_text(WORKFLOW, text.replace("\n", newline))
    [diagnostic] = await editor.wait_for_code(WORKFLOW, "agent_unknown")
    assert diagnostic.range.start == editor.locate_text(WORKFLOW, "agent, agent: ")["position"]
    assert diagnostic.range.end == editor.locate_text(WORKFLOW, "writr")["position"]


async def test_unsaved_edit_updates_dependent_files(editor):
    text = editor.read_file("gates.yaml")
    editor.set_text("gates.yaml", text.replace("  test:", "  unit:"))
    assert await editor.wait_for_code(WORKFLOW, "gate_unknown")
    editor.set_text("gates.yaml", text)
    await editor.wait_for_code(WORKFLOW, "gate_unknown", is_present=False)
    editor.set_text(WORKFLOW, editor.read_file(WORKFLOW).replace("cancelled", "failed"))
    assert await editor.wait_for_code("tests/default.yaml", "test_not_passed")


async def test_unsaved_new_file_joins_the_project(editor):
    editor.set_text(WORKFLOW, editor.read_file(WORKFLOW).replace("agent: writer", "agent: new"))
    await editor.wait_for_code(WORKFLOW, "agent_unknown")
    editor.set_text("agents/new.yaml", editor.read_file("agents/writer.yaml"))
    assert not await editor.wait_for_code(WORKFLOW, "agent_unknown", is_present=False)


async def test_file_created_on_disk_joins_the_project_when_opened(editor):
    text = editor.read_file(WORKFLOW).replace("agent: writer", "agent: new")
    editor.set_text(WORKFLOW, text)
    await editor.wait_for_code(WORKFLOW, "agent_unknown")
    shutil.copy(editor.directory / WORKFLOW, editor.directory / "workflows/copy.yaml")
    editor.set_text("workflows/copy.yaml", text)
    assert await editor.wait_for_code("workflows/copy.yaml", "agent_unknown")


STEPS = "steps:\n  - id: plan\n    broken: [\n  - id: check\n    kind: gate\n"
HUB = '[{"secretEnv": "S", "stages": [{"id": "plan"}, {"id": "ship", '


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        (WORKFLOW, "|", {"schema", "steps"}),
        (WORKFLOW, STEPS + "    maxA|", {"maxAttempts"}),
        (WORKFLOW, STEPS + "  - |", {"id", "kind"}),
        (WORKFLOW, STEPS + "    expect: |", {"pass", "fail"}),
        (WORKFLOW, STEPS + "    gate: |\n    on:", {"test"}),
        (WORKFLOW, STEPS + "    agent: 'wr|", {"writer", "planner"}),
        (WORKFLOW, STEPS + "    on:\n      |", {"passed", "implementation-failure"}),
        (WORKFLOW, STEPS + "    on:\n      passed: {target: |", {"plan", "check", "$terminal"}),
        (WORKFLOW, STEPS + "    on: {passed: |}\n  - id: last", {"plan", "last"}),
        ("agents/writer.yaml", "role: |", {"reader", "writer"}),
        ("roles/writer.yaml", "roster:\n- route: |", {"script"}),
        ("runtime.yaml", "schema: |", {"kxm.runtime.v1"}),
        ("tests/new.yaml", "workflow: default\ncases:\n  - path: [verify, |", {"implement"}),
        ("tests/new.yaml", "workflow: default\ncases:\n  - trace: reproduce:|", {"repro-missing"}),
        (WORKFLOW, STEPS + "    repositories:\n      |", {"control"}),
        ("lint.yaml", "ignore:\n  - code: |", {"loop_limit_unusable"}),
        ("../hub.json", '[{"id": "a", "project": "p", "|', {"target", "stages"}),
        ("../hub.json", HUB + '"|', {"instructions", "maxAttempts"}),
        ("../hub.json", HUB + '"on": {"failed": "|"', {"plan", "ship"}),
    ],
)
async def test_completion_in_a_half_typed_file(editor, name, text, expected):
    editor.set_text(name, text.replace("|", ""))
    params = types.CompletionParams(**editor.locate_text(name, text.partition("|")[0]))
    items = await editor.client.text_document_completion_async(params)
    assert expected <= {item.label for item in items}


@pytest.mark.parametrize(
    ("text", "unexpected"),
    [
        (STEPS + "    |", {"agent", "signal", "kind"}),
        (STEPS + "    gate:|", {"gate", "on", "test"}),
        (STEPS + "    on:\n      passed:|", {"passed", "plan"}),
    ],
)
async def test_completion_omits_what_cannot_follow(editor, text, unexpected):
    editor.set_text(WORKFLOW, text.replace("|", ""))
    params = types.CompletionParams(**editor.locate_text(WORKFLOW, text.partition("|")[0]))
    items = await editor.client.text_document_completion_async(params)
    assert unexpected.isdisjoint(item.label for item in items)


async def test_hover_counts_a_loop_that_only_the_run_limits(editor):
    stages = build_stage("plan"), build_stage("check", on={"rework": "plan"})
    editor.set_text("../hub.json", json.dumps([build_hub_definition(*stages, maxTransitions=5)]))
    params = types.HoverParams(**editor.locate_text("../hub.json", '"rew'))
    hover = await editor.client.text_document_hover_async(params)
    assert "up to 5 times (no limit of its own)" in hover.contents.value


async def test_hover_gives_limits_and_loop_usage(editor):
    text = editor.read_file(WORKFLOW).replace("maxTransitions: 2", "maxTransitions: 5")
    editor.set_text(WORKFLOW, text)
    params = types.HoverParams(**editor.locate_text(WORKFLOW, "implement, maxTr"))
    hover = await editor.client.text_document_hover_async(params)
    assert "up to 2 times (limit: 5)" in hover.contents.value
    assert "Minimum: `1`" in hover.contents.value


async def test_definition_references_and_symbols(editor):
    cursor = editor.locate_text(WORKFLOW, "agent: wri")
    [target] = await editor.client.text_document_definition_async(types.DefinitionParams(**cursor))
    assert target.uri == editor.get_uri("agents/writer.yaml")
    params = types.ReferenceParams(**cursor, context=types.ReferenceContext(False))
    references = await editor.client.text_document_references_async(params)
    assert {Path(location.uri).stem for location in references} == {"default", "reviewed"}
    params = types.DocumentSymbolParams(cursor["text_document"])
    symbols = await editor.client.text_document_document_symbol_async(params)
    assert [symbol.name for symbol in symbols] == ["default", "reproduce", "implement", "verify"]


@pytest.mark.parametrize(
    ("name", "prefix"),
    [
        (WORKFLOW, "id: impl"),
        ("workflows/reviewed.yaml", "stageId: pl"),
        (WORKFLOW, "gate: te"),
        ("workflows/reviewed.yaml", "agent: code"),
        ("agents/writer.yaml", "role: wr"),
        ("roles/writer.yaml", "route: scr"),
    ],
)
async def test_rename_keeps_the_project_and_its_tests_valid(editor, name, prefix):
    apply_workspace_edit(await editor.rename_symbol(name, prefix, "renamed"))
    assert any("renamed" in editor.read_file(path) for path in editor.directory.rglob("*.yaml"))
    assert lint(editor.directory).ok
    assert run_tests(editor.directory).ok


async def test_rename_does_not_count_the_bom_of_a_closed_file(editor):
    name = "agents/other.yaml"
    (editor.directory / name).write_text("role: writer\n", encoding="utf-8-sig")
    edit = await editor.rename_symbol("agents/writer.yaml", "role: wri", "renamed")
    edits_by_uri = {change.text_document.uri: change.edits for change in edit.document_changes[:-1]}
    [text_edit] = edits_by_uri[editor.get_uri(name)]
    assert text_edit.range == types.Range(types.Position(0, 6), types.Position(0, 12))


@pytest.mark.parametrize(("new_name", "reason"), [("verify", "exists"), ("a: b", "not a valid")])
async def test_rename_refuses_a_bad_name(editor, new_name, reason):
    with pytest.raises(JsonRpcException, match=reason):
        await editor.rename_symbol(WORKFLOW, "id: impl", new_name)


@pytest.mark.parametrize("title", ["Fix", "with a comment", "in .kxm/lint.yaml"])
async def test_code_action_removes_the_finding(editor, title):
    code = "loop_limit_unusable"
    text = editor.read_file(WORKFLOW).replace("maxTransitions: 2", "maxTransitions: 5")
    (editor.directory / WORKFLOW).write_text(text, encoding="utf-8")
    identifier = editor.locate_text(WORKFLOW, "")["text_document"]
    [diagnostic] = await editor.wait_for_code(WORKFLOW, code)
    params = types.CodeActionParams(identifier, diagnostic.range, types.CodeActionContext([]))
    actions = await editor.client.text_document_code_action_async(params)
    [action] = [action for action in actions if title in action.title and code in action.title]
    apply_workspace_edit(action.edit)
    report = lint(editor.directory)
    assert report.ok
    assert code not in {diagnostic.code for diagnostic in report.diagnostics}


@pytest.mark.parametrize(
    "text", ["[" * 5000, "\0\ud800", "}],: - ? |\n\t- &a *a", "a: " * 100_000], ids=len
)
async def test_malformed_text_does_not_end_the_server(editor, text):
    editor.set_text(WORKFLOW, text)
    cursor = editor.locate_text(WORKFLOW, "") | {"position": types.Position(999, 999)}
    await editor.client.text_document_completion_async(types.CompletionParams(**cursor))
    await editor.client.text_document_definition_async(types.DefinitionParams(**cursor))
    editor.set_text(WORKFLOW, editor.read_file(WORKFLOW).replace("gate: test", "gate: x"))
    assert await editor.wait_for_code(WORKFLOW, "gate_unknown")


async def test_hub_stage_is_renamed_with_its_test_file(client, tmp_path):
    editor = Editor(client, shutil.copytree(EXAMPLES / "webhook-workflows", tmp_path / "hub"))
    hub_file, test_file = "jira-development.json", "jira-development.test.yaml"
    params = types.DefinitionParams(**editor.locate_text(test_file, "workflow: ji"))
    [target] = await client.text_document_definition_async(params)
    assert target.uri == editor.get_uri(hub_file)
    edit = await editor.rename_symbol(hub_file, '"id": "impl', "renamed")
    assert set(edit.changes) == {editor.get_uri(hub_file), editor.get_uri(test_file)}
    apply_workspace_edit(edit)
    assert run_tests(editor.directory).ok


async def test_duplicate_step_has_a_related_location(editor):
    editor.set_text(WORKFLOW, editor.read_file(WORKFLOW).replace("id: verify", "id: implement"))
    [diagnostic] = await editor.wait_for_code(WORKFLOW, "step_id_duplicate")
    [related] = diagnostic.related_information
    assert related.location.range.end == editor.locate_text(WORKFLOW, "id: implement")["position"]
