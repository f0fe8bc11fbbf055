"""Every page, with markup and ANSI codes in each field that a user, agent or ticket supplies."""

import json
import shlex

from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect

from tests.support import build_hub_definition, build_stage
from tests.support.dashboards import drive_new_run, start_dashboard
from tests.support.hubs import start_hub_thread

MARKUP = "\"'><blink>`<blink>`&amp;"
ANSI = "\x1b[31m\u202e"
# Only these rules depend on the color scheme or the width, so the second pass omits the others.
DISPLAYS = [
    ("light", 1280, {}),
    ("dark", 375, {"runOnly": ["color-contrast", "scrollable-region-focusable"]}),
]
LIST_VIOLATIONS = """async (options) => {
    const { violations } = await axe.run({ ...options, resultTypes: ["violations"] });
    return violations.map(({ id, nodes }) => [id, nodes[0].html]);
}"""


def build_text(label, codes=ANSI):
    return f"{label}{MARKUP}{codes}"


def record_runtime_runs(project):
    """Return the id of a run that waits for its second approval."""
    reply = {"outcome": "passed", "summary": build_text("summary")}
    project.write_scripts(
        agent=f"""
        echo {shlex.quote(build_text("content"))} > {shlex.quote(build_text("file"))}
        printf '%s\\n' {shlex.quote(build_text("output"))} {shlex.quote(json.dumps(reply))}
        """
    )
    drive_new_run(project).cancel()
    run = drive_new_run(project, build_text("prompt"), parameters={"key": build_text("parameter")})
    run.decide("rejected", build_text("comment"))
    run.drive()
    path = project.root / ".kxm/workflows/default.yaml"
    workflow = json.loads(path.read_text()) | {"description": build_text("description", "")}
    workflow["steps"][0] |= {"instructions": build_text("instructions", ""), "maxAttempts": 2}
    path.write_text(json.dumps(workflow))
    return run.id


def record_hub_run(hub):
    coordinator = hub.register_agent()
    run_id = hub.start_run({"task": build_text("subject"), "kind": "bug"})
    hub.deliver_webhook({"task": "other", "kind": build_text("value")})
    entry = {
        "category": "lesson",
        "area": "other",
        "summary": build_text("lesson"),
        "evidence": ["PR 1"],
    }
    assert coordinator.post(f"/workflows/{run_id}/journal", **entry).status == 201
    evidence = {"plan": build_text("evidence")}
    coordinator.post_checkpoint(run_id, "plan", summary=build_text("summary"), evidence=evidence)
    return run_id


def test_a_phone_shows_whole_step_names_and_the_exhausted_limits(project, dashboard, open_page):
    run = drive_new_run(project)
    for attempt in (1, 2, 3):
        run.decide("rejected", "", step="approve", attempt=attempt)
        run.drive()
    page = open_page(dashboard, "/")
    page.set_viewport_size({"width": 375, "height": 700})
    page.goto(f"{dashboard.url}/workflows/runtime/default")
    expect(page.locator("#limits")).to_contain_text("maxTransitions: 2approve on rejected1 of 1")
    heights = [row.bounding_box()["height"] for row in page.locator("#steps tbody tr").all()]
    assert len(set(heights)) == 1
    step = page.locator("#diagram .node").filter(has_text="implement").bounding_box()
    assert 0 < step["x"] < step["x"] + step["width"] < 375


def test_every_page_keeps_text_as_text_and_is_accessible(project, open_page):
    run_id = record_runtime_runs(project)
    definition = build_hub_definition(
        build_stage("plan", label=build_text("label", ""), requiredEvidence=["plan"]),
        build_stage("build"),
        subject="{{task}}",
        filter={"path": "kind", "equals": "bug"},
    )
    with start_hub_thread(project.root, [definition]) as hub:
        hub_run_id = record_hub_run(hub)
    run_labels = ["prompt", "parameter", "summary", "comment", "output"]
    labels_by_path = {
        "/": ["prompt", "subject"],
        "/runs": ["prompt", "subject"],
        "/start": [],
        f"/runs/{run_id}": run_labels,
        f"/runs/{run_id}/changes": ["file", "content"],
        "/workflows": [],
        "/workflows/runtime/default": ["description"],
        "/workflows/runtime/default/walk": ["description"],
        "/workflows/runtime/default/changes": ["instructions"],
        "/workflows/hub/flow": ["label"],
        "/hub": ["subject", "value"],
        f"/hub/runs/{hub_run_id}": ["subject", "summary", "evidence", "lesson", "label"],
        "/runs/missing%3Cblink%3E": [],
    }
    with start_dashboard(project.root) as dashboard:
        page = open_page(dashboard, "/")
        for path, labels in labels_by_path.items():
            page.goto(dashboard.url + path)
            main = page.locator("main")
            expect(page.locator("[aria-busy]")).to_have_count(0)
            for label in labels:
                expect(main).to_contain_text(f"{label}\"'><blink>")
            assert page.locator("blink").count() == 0, path
            assert not {"\x1b", "\u202e"} & set(main.text_content() + page.title()), path
            page.evaluate(Axe().axe_script)
            for color_scheme, width, axe_options in DISPLAYS:
                page.emulate_media(color_scheme=color_scheme)
                page.set_viewport_size({"width": width, "height": 2000})
                assert page.evaluate("document.documentElement.scrollWidth") <= width, path
                assert page.evaluate(LIST_VIOLATIONS, axe_options) == [], path
