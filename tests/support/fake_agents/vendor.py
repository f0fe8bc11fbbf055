"""Usage: vendor.py DIRECTORY claude|codex|pi ARGUMENT..."""

import argparse
import contextlib
import io
import json
import os
import sys

DIRECTORY, VENDOR, *ARGUMENTS = sys.argv[1:]
COST = 0.25
RECORDINGS_DIRECTORY = __file__.removesuffix("vendor.py") + "recordings"

# From each program's --help. As in the real program, any other option is rejected.
SWITCHES = {
    "claude": "--print --strict-mcp-config --verbose --no-session-persistence",
    "codex": "--json --skip-git-repo-check --ignore-rules --ephemeral",
    "pi": "--print --no-extensions --no-skills --no-prompt-templates --no-approve --no-session",
}
VALUE_OPTIONS = {
    "claude": {
        "--output-format": ["text", "json", "stream-json"],
        "--effort": ["low", "medium", "high", "xhigh", "max"],
        "--permission-mode": ["acceptEdits", "auto", "manual", "dontAsk", "plan"],
        "--permission-prompts": ["host", "none"],
        **dict.fromkeys(["--model", "--max-budget-usd", "--tools", "--allowedTools"]),
        **dict.fromkeys(["--mcp-config", "--settings", "--session-id", "--resume"]),
    },
    "codex": {
        "--sandbox": ["read-only", "workspace-write"],
        **dict.fromkeys(["--model", "--disable", "-c"]),
    },
    "pi": {
        "--mode": ["text", "json", "rpc"],
        "--thinking": ["off", "minimal", "low", "medium", "high", "xhigh", "max"],
        **dict.fromkeys(["--model", "--tools", "--session-id"]),
    },
}


def parse_options():
    parser = argparse.ArgumentParser(VENDOR, allow_abbrev=False)
    for flag in SWITCHES[VENDOR].split():
        parser.add_argument(flag, action="store_true", dest=flag)
    for flag, choices in VALUE_OPTIONS[VENDOR].items():
        parser.add_argument(flag, action="append", choices=choices, dest=flag)
    if VENDOR == "codex":
        parser.add_argument("positionals", nargs="+")
    options = vars(parser.parse_intermixed_args(ARGUMENTS))
    return {flag: value for flag, value in options.items() if value}


def open_session(options):
    """Start or resume a session and return its id. Exit if the vendor would reject the id."""
    positionals = options.get("positionals", [])
    resumed_id = positionals[2] if "resume" in positionals else options.get("--resume", [None])[0]
    session_id = resumed_id or options.get("--session-id", [f"thread-{os.urandom(8).hex()}"])[0]
    path = f"{DIRECTORY}/conversation-{session_id}"
    if resumed_id and not os.access(path, os.F_OK):
        sys.exit(f"No conversation found with session ID: {session_id}")
    if VENDOR == "claude" and not resumed_id and os.access(path, os.F_OK):
        sys.exit(f"Session ID {session_id} is already in use.")
    os.close(os.open(path, os.O_CREAT))
    return session_id


def run_script(prompt, options):
    """Return the script's output and its error message, if any."""
    output = io.StringIO()
    with io.FileIO(f"{DIRECTORY}/script.py") as source, contextlib.redirect_stdout(output):
        try:
            exec(source.read(), {"prompt": prompt, "options": options, "directory": DIRECTORY})
        except SystemExit as system_exit:
            return "", system_exit.code
    return output.getvalue(), None


def replay_recording(session_id, text, error):
    """Print a recorded stream, with this call's session id, cost, and reply or error."""
    name = "unknown" if error else "read"
    with io.FileIO(f"{RECORDINGS_DIRECTORY}/{VENDOR}/{name}.jsonl") as recording:
        lines = recording.read().splitlines()

    def replace_fields(fields):
        for key, value in fields.items():
            if key in ("session_id", "thread_id") or (key == "id" and "cwd" in fields):
                fields[key] = session_id
            elif key == "total_cost_usd":
                fields[key] = COST
            elif key == "total":
                fields[key] = COST if error else COST / 2  # Pi prices each of two responses.
            elif key == "api_error_status":
                fields[key] = None
            elif isinstance(value, str) and ("is malformed" in value or '"outcome"' in value):
                fields[key] = error or text
        return fields

    for line in lines:
        print(json.dumps(json.loads(line, object_hook=replace_fields)))


def main():
    options = parse_options()
    prompt = sys.stdin.buffer.read().decode()
    call = {"pid": os.getpid(), "argv": [VENDOR, *ARGUMENTS], "options": options, "prompt": prompt}
    call |= {"cwd": os.path.realpath("."), "environment": dict(os.environ)}
    with io.FileIO(f"{DIRECTORY}/calls.jsonl", "a") as log:
        log.write(f"{json.dumps(call)}\n".encode())
    session_id = open_session(options)
    text, error = run_script(prompt, options)
    replay_recording(session_id, text, error)
    sys.exit(1 if error and VENDOR != "pi" else 0)


main()
