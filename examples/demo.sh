#!/bin/sh
# Validates, lints, renders and runs a copy of examples/repair. Needs no account or model.
set -eu

examples=$(cd "$(dirname "$0")" && pwd)
output_directory=${1:-build/demo}
mkdir -p "$output_directory"
output_directory=$(cd "$output_directory" && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cp -R "$examples/repair" "$examples/webhook-workflows" "$scratch"
cd "$scratch/repair"
export KXM_STATE_HOME="$scratch/state"
git init --quiet
git add --all
git -c user.name=demo -c user.email=demo@example.test -c commit.gpgSign=false commit --quiet --no-verify --message "Add the example"
workflow=.kxm/workflows/default.yaml

print_heading() { printf '\n# %s\n' "$*"; }
run_command() {
    printf '$'
    for argument; do
        case $argument in
            *[\ *]*) printf " '%s'" "$argument" ;;
            *) printf ' %s' "$argument" ;;
        esac
    done
    printf '\n'
    "$@"
}

print_heading "Validate the project and the hub file."
run_command kxm gate validate . ../webhook-workflows

print_heading "Allow a third retry in $workflow. The file is still valid, but lint finds that the retry cannot finish."
sed 's/maxTransitions: 2}/maxTransitions: 3}/' "$examples/repair/$workflow" > "$workflow"
run_command kxm lint "$workflow" && exit 1

print_heading "Simulate a run that is billed for that retry and then fails."
run_command kxm simulate "$workflow" --trace 'verify:implementation-failure*3' && exit 1

print_heading "Raise the limits by the minimum amount, and run the workflow's tests."
run_command kxm lint "$workflow" --diff --unsafe-fixes || true
run_command kxm lint "$workflow" --fix --unsafe-fixes
run_command kxm test

print_heading "Render a diagram of each format."
run_command kxm graph .kxm/workflows/reviewed.yaml -o "$output_directory/reviewed.svg"
run_command kxm graph ../webhook-workflows/jira-development.json -o "$output_directory/jira-development.svg"

print_heading "Run the workflow. The agent is a script, not a model; the code and the test gate are real."
run_command kxm run default "Repair durations.py" --name repair

print_heading "The run worked on a branch of its own. Review its changes, and merge them into the working tree."
run_command kxm runs diff repair
run_command kxm runs apply repair
run_command python3 -B check_durations.py
