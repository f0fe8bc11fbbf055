"""The Runtime's behaviour tests, unchanged, with this directory's `project` fixture.

Each module's tests are collected as one class. A test is omitted only for a reason below, and
`conftest.py` omits the cases with `in_place=True`. These modules are local by nature:

- `engine.test_crash_recovery`, `workspace.test_locks`, `workspace.test_state_directory` and
  `journal` test the local driver's process, locks and store. `test_cluster.py` kills workers.
- `commands.test_in_place_runs` and the other `workspace` modules reconfigure, move or edit this
  machine's checkout or worktree.
- `executors.test_preflight` and `test_doctor` inspect this machine before a run starts. A Temporal
  run's programs are on its workers, which check them before each step.
- `test_notifications` waits on the local outbox. This directory has its own.
- `test_provider_timeouts` needs a call to finish within 2 s, which a busy server can prevent.
- `commands.test_prune` expects that no ref of a run remains, but a replica keeps the remote's.
- `policy.test_next_command`, `policy.test_simulation` and `test_corpus` use no engine, simulate
  (which is always local), or bring their own project.
"""

import inspect
from importlib import import_module

import pytest

MODULES = (
    "test_commands",
    "test_live_output",
    "test_manual",
    "test_steps",
    "test_terminal",
    "commands.test_approval_diff",
    "commands.test_diff_and_apply",
    "commands.test_lookup",
    "commands.test_retry",
    "engine.test_process_control",
    "executors.test_child_environment",
    "executors.test_gate_dependencies",
    "executors.test_gate_launchers",
    "executors.test_prerequisites",
    "policy.test_evidence",
    "policy.test_inputs",
    "policy.test_limits",
    "policy.test_panels",
    "policy.test_route_recovery",
    "policy.test_split_panels",
    "policy.test_targets",
    "workspace.test_repository_access",
    "workspace.test_user_work",
    "workspace.test_worktrees",
)
OMITTED_TESTS_BY_REASON = {
    "It edits or inspects the checkout of an in-place run.": (
        "test_harness_runs_in_the_project_root_with_the_step_variables",
        "test_pwd_names_the_working_directory_of_the_child",
        "test_changed_plan_fails_the_run_before_the_step_starts",
        "test_plan_changed_while_the_step_is_blocked_fails_the_run",
        "test_an_in_place_run_saves_edits_and_reserves_the_checkout",
        "test_an_in_place_run_saves_staged_and_hidden_edits",
        "test_member_with_a_separate_git_repository_is_checked",
        "test_nested_repository_belongs_to_its_parent",
        "test_changes_in_a_nested_worktree_are_ignored",
        "test_file_open_for_writing_in_another_process_is_ignored",
        "test_driver_output_and_state_directory_are_ignored",
    ),
    "It needs a project outside Git.": (
        "test_confirmed_reproduction_must_not_change",
        "test_returning_to_a_step_before_the_oracle_resets_its_digest",
        "test_changes_are_not_checked_outside_git",
        "test_unreadable_git_repository_prevents_run_creation",
        "test_retry_outside_git_and_its_errors",
    ),
    "It edits the run's worktree, which a worker resets before each step.": (
        "test_changes_while_waiting_must_be_accepted",
    ),
    "It expects the client to check a program or secret that only a worker needs.": (
        "test_all_missing_prerequisites_are_reported_together_and_nothing_is_stored",
        "test_no_child_starts_while_the_hub_secret_names_are_unknown",
        "test_a_missing_module_after_an_export_is_rejected",
        "test_a_fallback_is_checked_before_the_run",
    ),
    "It expects the run to stand still while no local process drives it.": (
        "test_exactly_one_concurrent_decision_is_accepted",
        "test_deadline_applies_without_a_driver",
        "test_reading_an_overdue_run_starts_no_step",
    ),
    "It stops, kills or inspects the local driver process.": (
        "test_wait_option_blocks_until_the_input_arrives",
        "test_input_that_arrives_while_the_driver_exits_is_not_lost",
        "test_time_without_a_driver_does_not_count_toward_the_run_duration",
        "test_the_retry_timer_survives_a_crash",
        "test_output_survives_a_killed_driver",
        "test_ctrl_c_terminates_the_children",
        "test_signal_terminates_every_child_and_pauses_the_run",
        "test_stopping_a_running_writer_blocks_the_run",
        "test_stopping_before_a_writer_starts_pauses_the_run",
        "test_exception_in_the_caller_terminates_the_children",
        "test_unbounded_child_output_uses_bounded_memory_and_disk",
        "test_sigkill_at_seeded_points_loses_no_commit_and_no_file",
        "test_fast_commands_avoid_heavy_imports",
    ),
    "It repeats a degradation until the run ends, which races the end of the step.": (
        "test_degradation_applies_to_a_running_panel",
    ),
    "It executes no step, or only simulated ones.": (
        "test_invalid_arguments_exit_with_code_2",
        "test_list_is_aligned_in_columns",
        "test_list_filters_and_id_prefixes",
        "test_list_pages_and_filters_across_worktrees",
        "test_name_and_last_refer_to_runs",
        "test_without_posix_hub_commands_work_and_runtime_commands_report_an_error",
    ),
    "It repeats a local operation on a finished run 15 times, whatever its engine was.": (
        "test_killed_apply_loses_nothing_and_can_be_repeated",
    ),
}
_OMITTED_TESTS = {name for names in OMITTED_TESTS_BY_REASON.values() for name in names}
_PROJECT_FIXTURES = {"project", "manual_project"}
_FIXTURE_TYPE = type(pytest.fixture(lambda: None))


def import_tests(module_name):
    """Return the module's fixtures, and a class with its tests that use a project, by name."""
    fixtures, tests = {}, {}
    for name, value in vars(import_module(f"tests.exec.runtime.{module_name}")).items():
        is_test = name.startswith("test_") and name not in _OMITTED_TESTS
        if is_test and _PROJECT_FIXTURES & inspect.signature(value).parameters.keys():
            tests[name] = staticmethod(value)
        elif isinstance(value, _FIXTURE_TYPE):
            fixtures[name] = value
    class_name = module_name.rpartition(".")[2].title().replace("_", "")
    return {**fixtures, class_name: type(class_name, (), tests)}


for _module_name in MODULES:
    globals().update(import_tests(_module_name))
