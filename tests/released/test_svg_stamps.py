"""`kxm graph --refresh` still reads the stamp in an SVG that the release drew."""


def test_svg_of_an_unchanged_workflow_is_current(sandbox):
    path = sandbox.project_directory / "panel.svg"
    original = path.read_bytes()
    sandbox.run_json("graph", "--refresh", "panel.svg")
    assert path.read_bytes() == original


def test_svg_of_a_changed_workflow_is_redrawn_with_its_trace(sandbox):
    workflow_path = sandbox.project_directory / ".kxm/workflows/default.yaml"
    workflow_path.write_text(workflow_path.read_text().replace("sign-off", "authorize"))
    sandbox.run_json("graph", "--refresh", "traced.svg", exit_code=1)
    svg = (sandbox.project_directory / "traced.svg").read_text(encoding="utf-8")
    assert "authorize" in svg and "trace=ci%3Afailed" in svg
