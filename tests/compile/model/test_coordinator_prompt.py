from kxm_compile.base import hub_text
from kxm_compile.model.coordinator_prompt import CoordinatorPrompt
from tests.support import build_hub_definition, build_stage, lower_definition


def test_prompt_contains_task_stages_and_procedure():
    policy = {"review": {"minProducers": 2, "eligibleAgents": ["a", "b"]}}
    plan_stage = build_stage(
        "plan", label="Plan 😀", requiredEvidence=["Review"], evidencePolicies=policy
    )
    prompt = CoordinatorPrompt(
        lower_definition(
            build_hub_definition(plan_stage, build_stage("ship", on={"blocked": "$terminal"}))
        )
    )
    text = prompt.render_text("run_" + "a" * 32, {"task": "it"})
    assert text.startswith(f"Durable workflow run: run_{'a' * 32}\nWorkflow: flow\n\nDo it.\n\n")
    assert "1. Plan 😀 (stageId: plan, maxAttempts: 3)\n   Work on plan.\n" in text
    assert (
        "Required evidence keys: review\n   Peer policy for review: replies from 2 of a, b" in text
    )
    assert "Required evidence keys: none\n   Outcomes: blocked" in text
    assert hub_text.get_utf16_length(text) == prompt.fixed_length + len("it")
