"""Route fallback with the real programs."""

from tests.support.projects import build_model, list_outcomes
from tests.vendors.project import MODELS
from tests.vendors.responses import HttpError, WriteFile, build_reply

SECOND_MODELS = {"anthropic": "claude-opus-4-6", "openai": "gpt-6.3-astra-second"}


def test_rate_limited_run_completes_on_the_second_route(vendor, project, model_server):
    provider, first_model = MODELS[vendor]
    second_model = SECOND_MODELS[provider]
    model_server.set_script(
        WriteFile("partial.txt", "half\n"), HttpError("rate_limit"), model=first_model
    )
    model_server.set_script(WriteFile("new.txt", "fixed\n"), build_reply(), model=second_model)
    role = {
        "schema": "kxm.role.v2",
        "purpose": "writer",
        "permission": "edit",
        "description": "Works.",
        "roster": [{"route": "primary"}, {"route": "secondary"}],
        "policy": {"fallback": {"onError": ["rate_limit"]}},
    }
    files = {
        ".kxm/roles/writer.yaml": role,
        ".kxm/models/secondary.yaml": build_model(second_model, provider, harness=vendor),
    }
    check = "grep fixed new.txt && [ ! -e partial.txt ]"
    project.write_workflow(writes=True, check=check, files=files)
    finished = project.run_workflow()
    assert list_outcomes(finished.run) == ["work:passed", "check:passed"], finished.output
    assert [(call.model, call.changed_paths) for call in finished.calls] == [
        ("primary", {"control": ["partial.txt"]}),
        ("secondary", {"control": ["new.txt"]}),
    ]
