"""Pages follow a run without disturbing the user."""

import pytest
from playwright.sync_api import expect

from tests.support.dashboards import drive_new_run, start_dashboard
from tests.support.projects import list_outcomes


def test_output_streams_and_scroll_positions_stay(project, dashboard, open_page):
    project.write_scripts(
        agent="""
        yes early | head -n 100; wait_for_marker middle
        echo later; wait_for_marker end; print_outcome passed
        """
    )
    run = project.start_run()
    run.detach()
    page = open_page(dashboard, f"/runs/{run.id}")
    page.set_viewport_size({"width": 1280, "height": 300})
    output = page.locator(".log[open] pre")
    expect(output).to_contain_text("early")
    output.evaluate("element => { element.scrollTop = 40; element.scrollIntoView() }")
    project.create_marker("middle")
    expect(output).to_contain_text("later")
    position = output.bounding_box()["y"]
    project.create_marker("end")
    expect(page.locator("#status")).to_contain_text("waiting")
    expect(page.locator("#diagram")).to_contain_text("ran once")
    assert output.evaluate("element => element.scrollTop") == 40
    # A form and the attempt's summary have appeared above the output.
    assert output.bounding_box()["y"] == pytest.approx(position, abs=1)


def test_a_draft_survives_updates_and_never_answers_a_later_attempt(project, dashboard, open_page):
    run = drive_new_run(project)
    page = open_page(dashboard, f"/runs/{run.id}")
    draft = page.locator("#decide-2 textarea")
    draft.fill("Looks good")
    run.decide("rejected", "From the command line.")
    run.drive()
    expect(page.locator("#decide-4")).to_contain_text("approve #2")
    expect(draft).to_have_value("Looks good")
    expect(draft).to_be_focused()
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("nothing was recorded")
    assert list_outcomes(project.open_run())[1:] == ["approve:rejected", "implement:passed"]


def test_a_page_reconnects_after_a_restart_that_stops_no_run(project, open_page):
    project.write_scripts(agent="wait_for_marker end; print_outcome passed")
    with start_dashboard(project.root) as dashboard:
        page = open_page(dashboard, "/runs")
        page.get_by_label("Search").fill("half-typed")
        dashboard.request("POST", "/start", {"workflow": "default", "name": "survivor"})
        expect(page.locator("#results")).to_contain_text("running")
    expect(page.locator("#connection")).to_contain_text("Disconnected")
    project.create_marker("end")
    with start_dashboard(project.root, dashboard.port):
        expect(page.locator("#connection")).to_have_text("Live")
        expect(page.locator("#results")).to_contain_text("Approval required")
        expect(page.get_by_label("Search")).to_have_value("half-typed")


def test_a_long_log_loads_from_its_end(project, dashboard, open_page):
    project.write_scripts(agent="echo first; yes €€ | head -n 15000; print_outcome passed")
    page = open_page(dashboard, f"/runs/{drive_new_run(project).id}")
    output = page.locator(".log[open] pre")
    output.scroll_into_view_if_needed()
    expect(output).to_contain_text("passed by")
    assert "first" not in output.text_content()
    page.get_by_role("button", name="Show earlier output").click()
    expect(output).to_contain_text("first")
    assert output.text_content().count("€€\n") == 15000
