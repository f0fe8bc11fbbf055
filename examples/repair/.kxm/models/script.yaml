# No model is called. To use one, set `harness` to `claude`, `codex` or `pi`, and set `model`.
schema: kxm.model.v2
harness: script
model: script
vendor: local
status: admitted
permissions: [edit, read-only]
