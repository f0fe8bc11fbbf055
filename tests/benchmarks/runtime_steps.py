"""Prints one engine's steps per second: `runtime_steps.py kxm|burr DIRECTORY`.

Each engine executes 1,000 no-op steps, and persists each before the next starts. The timing
includes creating and driving the run, and excludes imports and loading the definition.
"""

import sys
import time
from pathlib import Path

STEP_COUNT = 1000


def prepare_kxm(directory):
    from kxm_exec.runtime import Runtime

    runtime = Runtime(directory)
    workflow = runtime.load_workflow("long")
    trace = "s49:again*19"

    def execute_run():
        run = runtime.start(workflow, trace=trace)
        assert (run.drive(), len(run.history.attempts)) == ("completed", STEP_COUNT)

    return execute_run


def prepare_burr(directory):
    from burr.core import ApplicationBuilder, action, default, expr
    from burr.core.persistence import SQLitePersister

    @action(reads=["count"], writes=["count"])
    def increment_count(state):
        return state.update(count=state["count"] + 1)

    @action(reads=[], writes=[])
    def finish_run(state):
        return state

    persister = SQLitePersister(db_path=str(directory / "burr.db"))
    persister.initialize()

    def execute_run():
        application = (
            ApplicationBuilder()
            .with_actions(work=increment_count, done=finish_run)
            .with_transitions(
                ("work", "work", expr(f"count < {STEP_COUNT - 1}")), ("work", "done", default)
            )
            .with_state(count=0)
            .with_entrypoint("work")
            .with_state_persister(persister)
            .build()
        )
        assert application.run(halt_after=["done"])[2]["count"] == STEP_COUNT - 1

    return execute_run


if __name__ == "__main__":
    engine, directory = sys.argv[1:]
    prepare_engine = {"kxm": prepare_kxm, "burr": prepare_burr}[engine]
    execute_run = prepare_engine(Path(directory))
    execute_run()  # Warm-up.
    start_time = time.perf_counter()
    execute_run()
    print(STEP_COUNT / (time.perf_counter() - start_time))
