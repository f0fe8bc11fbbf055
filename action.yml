name: kxm lint
description: Lint KXM workflows, annotate the pull request and summarize its findings and behavior changes.
branding:
  icon: git-merge
  color: purple

inputs:
  paths:
    description: Files or directories to check, one per line.
    default: .
  fail-on:
    description: The minimum severity that fails the step, `warning` or `error`.
    default: warning
  select:
    description: Report only these codes, and errors. Separate them with commas.
    default: ""
  ignore:
    description: Suppress these codes. Separate them with commas.
    default: ""
  payload:
    description: A sample webhook payload file to check hub definitions against.
    default: ""
  fail-on-weakening:
    description: Whether a pull request fails if `kxm diff` finds a change that weakens a workflow.
    default: "false"

runs:
  using: composite
  steps:
    - name: Install kxm-toolkit
      shell: bash
      # Some runners' default Python is too old, and their tool cache has a newer one.
      run: |
        interpreter=
        for candidate in python3 python python3.{14,13,12,11} \
          "$RUNNER_TOOL_CACHE"/Python/3.*/*/{bin/python3,python.exe}; do
          if "$candidate" -I -c 'import ensurepip, sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null; then
            interpreter=$candidate
            break
          fi
        done
        if [ -z "$interpreter" ]; then
          echo "::error::kxm-toolkit needs Python 3.11 or later with venv; run actions/setup-python first"
          exit 1
        fi
        "$interpreter" -I -m venv "$RUNNER_TEMP/kxm-toolkit"
        PATH="$RUNNER_TEMP/kxm-toolkit/bin:$RUNNER_TEMP/kxm-toolkit/Scripts:$PATH"
        python -I -m pip install --quiet --disable-pip-version-check "$GITHUB_ACTION_PATH"

    - name: Lint
      shell: bash
      # Inputs are passed as environment variables to prevent shell injection.
      env:
        INPUT_PATHS: ${{ inputs.paths }}
        INPUT_FAIL_ON: ${{ inputs.fail-on }}
        INPUT_SELECT: ${{ inputs.select }}
        INPUT_IGNORE: ${{ inputs.ignore }}
        INPUT_PAYLOAD: ${{ inputs.payload }}
      run: |
        PATH="$RUNNER_TEMP/kxm-toolkit/bin:$RUNNER_TEMP/kxm-toolkit/Scripts:$PATH"
        paths=()
        while read -r path; do
          if [ -n "$path" ]; then paths+=("$path"); fi
        done <<< "$INPUT_PATHS"
        kxm-toolkit lint --format github --summary "$GITHUB_STEP_SUMMARY" \
          --fail-on="$INPUT_FAIL_ON" --select="$INPUT_SELECT" --ignore="$INPUT_IGNORE" \
          --payload="$INPUT_PAYLOAD" -- "${paths[@]:-.}"

    - name: Compare with the base branch
      if: ${{ !cancelled() && github.event.pull_request }}
      shell: bash
      env:
        INPUT_PATHS: ${{ inputs.paths }}
        INPUT_FAIL_ON_WEAKENING: ${{ inputs.fail-on-weakening }}
        BASE_SHA: ${{ github.event.pull_request.base.sha }}
        HEAD_SHA: ${{ github.event.pull_request.head.sha }}
      run: |
        PATH="$RUNNER_TEMP/kxm-toolkit/bin:$RUNNER_TEMP/kxm-toolkit/Scripts:$PATH"
        options=(--format markdown)
        while read -r path; do
          if [ -n "$path" ]; then options+=("--path=$path"); fi
        done <<< "${INPUT_PATHS:-.}"
        if [ "$INPUT_FAIL_ON_WEAKENING" = true ]; then options+=(--check); fi
        # The default checkout is a merge commit, whose first parent can be newer than BASE_SHA.
        parents=($(git cat-file commit HEAD | sed -n '/^$/q; s/^parent //p'))
        if [ "${parents[1]}" = "$HEAD_SHA" ]; then
          base=${parents[0]}
        else
          base=$(git merge-base "$BASE_SHA" HEAD 2>/dev/null) || base=$BASE_SHA
        fi
        git cat-file -e "$base" 2>/dev/null || git fetch --quiet --no-tags --depth=1 origin "$base" || true
        if ! kxm-toolkit diff "${options[@]}" "$base" >> "$GITHUB_STEP_SUMMARY"; then
          if [ "$INPUT_FAIL_ON_WEAKENING" = true ]; then
            echo "::error::kxm diff failed or found a weakening change; see the job summary and the log"
            exit 1
          fi
          echo "::warning::kxm diff could not compare with the base commit; see the log"
        fi
