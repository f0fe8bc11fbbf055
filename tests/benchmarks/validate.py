"""Benchmarks of validation, SVG rendering and start-up time."""

from tests.benchmarks import baselines, inputs
from tests.benchmarks.measure import build_ratio_row, build_speedup_row


def run_benchmarks(runner):
    directory = runner.create_directory("validate")
    paths = inputs.write_batch(directory, 1000)
    validate = [runner.kxm, "gate", "validate"]
    ajv = baselines.install_ajv(runner)

    seconds, ajv_seconds = runner.measure_medians([*validate, *paths], [*ajv, *paths])
    yield build_speedup_row("Validate 1,000 files, cold", seconds, "ajv", ajv_seconds, 3)

    import_networkx = [runner.bin_directory / "python", "-c", "import networkx"]
    seconds, import_seconds, help_seconds = runner.measure_medians(
        [*validate, paths[2]], import_networkx, [runner.kxm, "--help"], round_count=21
    )
    name = "Validate one file, cold"
    yield build_ratio_row(name, seconds, "`import networkx`", import_seconds, 1)
    yield build_ratio_row("`--help`", help_seconds, "validating one file", seconds, 0.6)

    large_seconds, small_seconds = runner.measure_medians(
        [runner.kxm, "graph", inputs.write_workflow(directory, 128, 20)],
        [runner.kxm, "graph", inputs.write_workflow(directory, 10, 2)],
    )
    yield build_ratio_row("SVG of 128 steps", large_seconds, "10 steps", small_seconds, 2)
