# The built-in harnesses, in the format of .kxm/harnesses.yaml.
schema: kxm.harnesses.v1
harnesses:
  claude:
    output: claude
    argv:
      - claude
      - --print
      - [--output-format, stream-json, --verbose]
      - [--model, "{model}"]
      - [--effort, "{effort}"]
      - [--max-budget-usd, "{budget}"]
      - [--tools, "{tools}"]
      # An allow list also disables the user's MCP servers, which --tools does not.
      - [--allowedTools, "{allowed}", --strict-mcp-config]
      - [--permission-prompts, none]
    # The user's settings are loaded, since they may name the provider. Hooks could write.
    readArgv:
      - [--permission-mode, dontAsk]
      - --strict-mcp-config
      - [--settings, '{"disableAllHooks":true}']
    writeArgv: [--permission-mode, acceptEdits]
    hubArgv:
      - [--mcp-config, '{"mcpServers":{"kxm":{"command":"kxm","args":["mcp"]}}}']
      - [--allowedTools, mcp__kxm]
    conversation:
      none: [--no-session-persistence]
      start: [--session-id, "{conversation}"]
      resume: [--resume, "{conversation}"]
    tools:
      read: {read: Read, grep: Grep, glob: Glob}
      write: {edit: Edit, write: Write, bash: Bash}
      optional: {web-fetch: WebFetch, web-search: WebSearch}
    efforts: {"off": low, minimal: low}

  codex:
    output: codex
    argv:
      - codex
      - exec
      - --json
      - --skip-git-repo-check
      - [--model, "{model}"]
      - [-c, 'model_reasoning_effort="{effort}"']
      - [-c, 'approval_policy="never"']
    # The user's config.toml is loaded, since it may name the provider. What it could run outside
    # the sandbox is disabled.
    readArgv:
      - [--sandbox, read-only]
      - --ignore-rules
      - [--disable, hooks, --disable, plugins]
      - [-c, "notify=[]"]
      - [-c, "mcp_servers={disabledCodexServers}"]
    writeArgv: [--sandbox, workspace-write]
    hubArgv:
      - [-c, 'mcp_servers.kxm.command="kxm"']
      - [-c, 'mcp_servers.kxm.args=["mcp"]']
      - [-c, mcp_servers.kxm.enabled=true]
      # Otherwise the turn starts without the tools if the server is slow to start.
      - [-c, mcp_servers.kxm.required=true]
      - [-c, mcp_servers.kxm.startup_timeout_sec=60]
      - - -c
        - 'mcp_servers.kxm.env_vars=["KXM_SERVER_URL","KXM_PROJECT","KXM_AGENT_NAME","KXM_AGENT_ID","KXM_AGENT_KEY","KXM_MESSAGE_ID"]'
      - [-c, 'mcp_servers.kxm.default_tools_approval_mode="approve"']
      # A fan-out may wait half an hour for its replies.
      - [-c, mcp_servers.kxm.tool_timeout_sec=1860]
    conversation:
      none: [--ephemeral, "-"]
      start: ["-"]
      resume: [resume, "{conversation}", "-"]
    efforts: {"off": none, max: xhigh}

  pi:
    output: pi
    argv:
      - pi
      - --print
      - [--mode, json]
      - [--model, "{qualifiedModel}"]
      - [--thinking, "{effort}"]
      - [--tools, "{tools}"]
      - --no-extensions
      - --no-skills
      - --no-prompt-templates
      - --no-approve
    conversation:
      none: [--no-session]
      start: [--session-id, "{conversation}"]
      resume: [--session-id, "{conversation}"]
    tools:
      read: {read: read, grep: grep, glob: find, find: find, ls: ls}
      write: {edit: edit, write: write, bash: bash}
