from xml.etree import ElementTree

from kxm_compile import render, simulate, validate
from kxm_compile.lowering.snapshot import create_snapshot, restore_workflow
from kxm_compile.pipeline.loading import load


def test_each_corpus_workflow_renders_simulates_and_round_trips(corpus):
    workflows = validate(corpus).workflows
    assert len(workflows) == 15
    for summary in workflows:
        workflow = load(summary.file, summary.id)
        assert ElementTree.fromstring(render(workflow)).tag.endswith("svg")
        assert simulate(workflow).status == "completed"
        assert render(restore_workflow(create_snapshot(workflow)), "dot") == render(workflow, "dot")
