"""Each action, from a click to the run's journal or the working tree."""

import pytest
from playwright.sync_api import expect

from tests.support import build_hub_definition, build_stage
from tests.support.dashboards import drive_new_run, start_dashboard
from tests.support.hubs import ADMIN_TOKEN, start_hub_thread
from tests.support.projects import list_outcomes


def click_button(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def confirm_action(page, name):
    click_button(page, name)
    click_button(page, "Confirm")


def get_notification(page):
    """Unlike a query by role, this also matches after the notification's timer has hidden it."""
    return page.locator("#notification [role=alert]")


def hold_request(page, pattern, button):
    """Click `button`, and return the intercepted route of the request that matches `pattern`."""
    routes = []
    page.route(pattern, lambda route: routes.append(route))
    click_button(page, button)
    while not routes:
        page.wait_for_timeout(10)
    return routes[0]


def test_a_run_is_started_rejected_approved_signalled_and_applied(project, dashboard, open_page):
    project.write_scripts(agent='echo "$KXM_PARAM_TICKET" > ticket.txt; print_outcome passed')
    page = open_page(dashboard, "/")
    page.get_by_role("link", name="Start a run").click()
    page.get_by_label("Prompt").fill("Fix the login.\nKeep the API.")
    page.get_by_label("Name").fill("fix-login")
    page.get_by_label("Parameters").fill("ticket")
    click_button(page, "Start run")
    expect(get_notification(page)).to_contain_text("expected KEY=VALUE")
    page.get_by_label("Parameters").fill("ticket=SHOP-1")
    click_button(page, "Start run")

    expect(page.locator(".decision")).to_contain_text("2 retries left")
    page.get_by_label("Comment").fill("Add a test.")
    click_button(page, "Reject")
    expect(page.locator(".decision")).to_contain_text("approve #2")
    click_button(page, "Approve")
    click_button(page, "Signal passed")
    expect(page.locator("#status")).to_contain_text("completed")
    assert (
        project.open_run("fix-login").journal.request["prompt"] == "Fix the login.\nKeep the API."
    )
    assert "Add a test." in project.read_prompt("implement.2.writer")

    page.get_by_role("link", name="Changes", exact=True).click()
    expect(page.locator(".patch .added")).to_have_text("+SHOP-1")
    click_button(page, "Apply changes")
    click_button(page, "Go back")
    assert not (project.root / "ticket.txt").exists()
    confirm_action(page, "Apply changes")
    expect(get_notification(page)).to_contain_text("Applied 1 file")
    assert (project.root / "ticket.txt").read_text() == "SHOP-1\n"


def test_a_run_is_resumed_cancelled_and_retried(project, dashboard, open_page):
    run = project.start_run()
    page = open_page(dashboard, "/")
    expect(page.locator("#blocked")).to_contain_text("no process is driving it")
    page.locator("#blocked .lead a").click()
    click_button(page, "Resume")
    expect(page.locator("#status")).to_contain_text("waiting")
    confirm_action(page, "Cancel run")
    expect(page.locator("#status")).to_contain_text("cancelled")

    page.get_by_text("Retry from a step").click()
    page.locator("#retry select").select_option("implement")
    click_button(page, "Start retry")
    expect(page.locator(".decision")).to_contain_text("Approval required")
    assert project.open_run().parent_run_id == run.id
    assert project.calls == ["implement.1.writer"] * 2


@pytest.mark.parametrize(
    ("button", "status"), [("Retry the step", "waiting"), ("Fail the step", "failed")]
)
def test_a_blocked_run_is_recovered(project, dashboard, open_page, button, status):
    project.write_scripts(agent="is_first_call && hang; print_outcome passed")
    driver = project.spawn_kxm("run")
    project.wait_for_grandchild("implement", "writer")
    driver.kill()
    driver.wait()
    run = project.open_run()
    assert run.drive() == "blocked_uncertain"
    page = open_page(dashboard, f"/runs/{run.id}")
    confirm_action(page, button)
    expect(page.locator("#status")).to_contain_text(status)


def test_only_one_of_two_simultaneous_decisions_is_recorded(project, dashboard, open_page):
    run = drive_new_run(project)
    pages = [open_page(dashboard, f"/runs/{run.id}") for _ in range(2)]
    routes = [hold_request(page, "**/decide", "Reject") for page in pages]
    for route in routes:
        route.continue_()
    for page in pages:
        expect(get_notification(page)).not_to_be_empty()
    messages = [get_notification(page).text_content() for page in pages]
    assert sorted(message.split()[0] for message in messages) == ["Error:", "Recorded"]
    expect(pages[0].locator(".decision")).to_contain_text("approve #2")
    expected = ["implement:passed", "approve:rejected", "implement:passed"]
    assert list_outcomes(project.open_run()) == expected


def test_a_pending_decision_does_not_make_its_own_form_stale(project, dashboard, open_page):
    run = drive_new_run(project)
    page = open_page(dashboard, f"/runs/{run.id}")
    page.get_by_label("Comment").fill("Add a test.")
    route = hold_request(page, "**/decide", "Reject")
    response = route.fetch()
    # Refreshes are sequential, so the second request follows the merge of the first.
    for _ in range(2):
        page.wait_for_event("request", lambda request: request.url == page.url)
    assert page.locator("[data-stale]").count() == 0
    route.fulfill(response=response)
    expect(page.locator(".decision")).to_contain_text("approve #2")


def test_a_workflow_is_walked_until_a_budget_ends_it(dashboard, open_page):
    page = open_page(dashboard, "/workflows/runtime/default/walk")
    budget = page.get_by_role("row").filter(has_text="approve on rejected")
    for remaining_count in (2, 1, 0):
        page.get_by_role("link", name="passed").click()
        expect(budget).to_contain_text(f"{remaining_count} of 2")
        page.get_by_role("link", name="rejected").click()
        expect(page.get_by_role("link", name="rejected")).to_be_hidden()
    expect(page.locator("#ending")).to_contain_text("limited to 2 transitions")
    page.get_by_role("link", name="Undo").click()
    expect(page.locator("#choices")).to_contain_text("ends the run as failed (budget_edge)")


def test_a_remote_hub_run_is_cancelled_and_retried(tmp_path, working_directory, open_page):
    definition = build_hub_definition(build_stage("plan"), subject="{{task}}")
    (tmp_path / "hub").mkdir()
    with (
        start_hub_thread(tmp_path / "hub", [definition]) as hub,
        start_dashboard(tmp_path, KXM_SERVER_URL=hub.url, KXM_AUTH_TOKEN=ADMIN_TOKEN) as dashboard,
    ):
        coordinator = hub.register_agent()
        page = open_page(dashboard, "/")
        run_id = hub.start_run({"task": "SHOP-1"})
        page.get_by_role("link", name="SHOP-1").click()
        expect(page.locator("#messages")).to_contain_text("Do SHOP-1.")
        confirm_action(page, "Cancel run")
        expect(page.locator("#status")).to_contain_text("failed")
        assert coordinator.get_run(run_id)["status"] == "failed"
        page.get_by_text("Retry from a stage").click()
        click_button(page, "Start retry")
        expect(page.locator("#facts")).to_contain_text("Retry of")
        assert coordinator.get_run(page.url.rpartition("/")[2])["retryOf"] == run_id
