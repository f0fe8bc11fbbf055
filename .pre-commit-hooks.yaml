# pre-commit never passes a deleted file, and deleting a gate or an agent breaks a workflow. So each
# hook always runs, and searches Git's index below the paths in its `args`.
- id: kxm-validate
  name: kxm gate validate
  description: Check that KXM workflows, projects and hub files will load.
  entry: kxm gate validate --staged --no-check-secrets
  args: [.]
  language: python
  always_run: true
  pass_filenames: false
  stages: [pre-commit]
  minimum_pre_commit_version: 3.2.0

- id: kxm-lint
  name: kxm lint
  description: Check that KXM workflows load, and report defects such as unusable retry limits.
  entry: kxm lint --staged --no-check-secrets
  args: [.]
  language: python
  always_run: true
  pass_filenames: false
  stages: [pre-commit]
  minimum_pre_commit_version: 3.2.0

- id: kxm-graph
  name: kxm graph
  description: Regenerate committed SVGs of workflows that have changed.
  entry: kxm graph --refresh --staged
  args: [.]
  language: python
  always_run: true
  pass_filenames: false
  stages: [pre-commit]
  minimum_pre_commit_version: 3.2.0
