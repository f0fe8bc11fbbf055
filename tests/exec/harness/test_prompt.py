from dataclasses import replace

from kxm_compile.model.graph import Requirement
from kxm_exec.harness import (
    FailedGate,
    PreviousResult,
    PromptContext,
    ReplyCorrection,
    parse_reply,
    render_prompt,
)

MINIMAL_CONTEXT = PromptContext("writer", "implement", 2, 3, ["passed", "blocked"])
FULL_CONTEXT = replace(
    MINIMAL_CONTEXT,
    writes=True,
    purpose="Make the change.",
    agent_instructions="Follow the style guide.",
    instructions="Follow the plan.\n",
    request="Fix {{ 7 * 7 }} & <b>",
    repositories={".": "read", "api": "write"},
    evidence=[Requirement("diff", ()), Requirement("checks", (), minimum=2)],
    locked_keys=["plan"],
    previous_results=[
        PreviousResult(
            "plan", 1, "passed", "Two parts.\n\nParser first.", {"plan": ["plan.md"]}, "planner"
        ),
        PreviousResult("sign-off", 1, "rejected", "It needs a migration."),
    ],
    failed_gate=FailedGate("verify", "```\n1 failed\n"),
)


def test_minimal_prompt(snapshot):
    assert render_prompt(MINIMAL_CONTEXT) == snapshot


def test_full_prompt_does_not_interpret_user_text(snapshot):
    assert "Fix {{ 7 * 7 }} & <b>" in render_prompt(FULL_CONTEXT)
    assert render_prompt(FULL_CONTEXT) == snapshot


def test_correction_prompt_quotes_previous_reply():
    prompt = render_prompt(
        replace(FULL_CONTEXT, correction=ReplyCorrection("it gave no `diff`", "I fixed it."))
    )
    assert "but it gave no `diff`. Do not repeat the work" in prompt
    assert "I fixed it." in prompt


def test_echoed_prompt_has_no_declared_outcome():
    assert parse_reply(render_prompt(FULL_CONTEXT)).outcome not in FULL_CONTEXT.outcomes


def test_long_history_retains_plan_and_gate_output_tail():
    review_results = [
        PreviousResult("review", attempt, "rework", f"round {attempt}.")
        for attempt in range(1, 500)
    ]
    gate = FailedGate("verify", "x" * 100_000 + "the cause")
    prompt = render_prompt(
        replace(
            FULL_CONTEXT,
            previous_results=[FULL_CONTEXT.previous_results[0], *review_results],
            failed_gate=gate,
        )
    )
    assert all(part in prompt for part in ("Parser first.", "round 499.", "the cause"))
    assert "round 1." not in prompt
    assert len(prompt) < 12_000


def test_long_results_share_length_limit():
    results = [PreviousResult(f"s{index}", 1, "passed", "word " * 4000) for index in range(50)]
    files = {"files": [f"file-{index}" for index in range(5000)]}
    results.insert(0, PreviousResult("plan", 1, "passed", "Add the index. " * 100 + "Done.", files))
    prompt = render_prompt(
        PromptContext("writer", "code", 1, 1, ["passed"], previous_results=results)
    )
    assert (len(prompt) < 210_000, prompt.count("[truncated]")) == (True, 50)
    assert "Done." in prompt and "files: file-99\n- files: [4900 more omitted]" in prompt
