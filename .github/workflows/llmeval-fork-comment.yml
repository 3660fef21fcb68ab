name: llmeval-fork-comment

# A fork's run cannot comment, so this one does it afterwards. It runs the default branch's code
# and none of the fork's, and shows the fork's report as text.
on: # zizmor: ignore[dangerous-triggers]
  workflow_run:
    workflows: [llmeval]
    types: [completed]

permissions: {}

# No `concurrency`: it would let a run that has nothing to say take the place of one that waits.
jobs:
  comment:
    name: Comment
    if: >-
      github.event.workflow_run.event == 'pull_request'
      && github.event.workflow_run.conclusion != 'cancelled'
      && github.event.workflow_run.conclusion != 'skipped'
      && github.event.workflow_run.head_repository.full_name != github.repository
    runs-on: ubuntu-latest
    timeout-minutes: 10
    permissions:
      actions: read # the fork's report, and whether a later run has ended
      contents: read
      pull-requests: write # the comment
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - uses: ./ # zizmor: ignore[self-repository]
        with:
          step: comment
