name: llmeval

# No `paths:` here: a required check that never starts leaves a pull request waiting for ever.
# The action skips the evals itself, going by `ci` in quality_gate.yaml.
on:
  pull_request:
    # `edited` is how GitHub tells of a new base branch.
    types: [opened, synchronize, reopened, labeled, unlabeled, edited]
  merge_group:

permissions: {}

concurrency:
  # A new run takes the place of one that waits, which a re-run of an old one must not do.
  group: >-
    llmeval-${{ github.run_attempt == 1 && github.event.pull_request.state != 'closed'
    && github.event.pull_request.number || format('run-{0}', github.run_id) }}
  # A label or an edit waits for the run under way, and reuses its results.
  cancel-in-progress: ${{ github.event.action == 'synchronize' }}

jobs:
  evals:
    name: Evals
    if: github.event.pull_request.state != 'closed'
    runs-on: ubuntu-latest
    timeout-minutes: 30
    permissions:
      contents: read
      pull-requests: read # the labels, as they are now
    strategy:
      fail-fast: false
      matrix:
        shard: [1] # [1, 2, 3] splits the cases over three machines
    outputs:
      other-branch: ${{ steps.base.outputs.other }}
    steps:
      - name: Tell `Main` from `main`, as an expression cannot
        id: base
        env:
          BASE: ${{ github.event.merge_group.base_ref || format('refs/heads/{0}', github.base_ref) }}
          DEFAULT: refs/heads/${{ github.event.repository.default_branch }}
        run: test "$BASE" = "$DEFAULT" || echo other=true >> "$GITHUB_OUTPUT"
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
          # The base commit must be there. In a merge queue it can lie further back.
          fetch-depth: ${{ github.event_name == 'merge_group' && '0' || '2' }}
      - uses: ./ # zizmor: ignore[self-repository]
        with:
          step: run
          shard: ${{ matrix.shard }}
          shards: ${{ strategy.job-total }}
          install: uv pip install -r requirements.lock
          python-version: "3.11"
        # What the evals can read. `llmeval init --secret NAME` adds one to each workflow.
        env: &environment
          OPENAI_BASE_URL: ${{ vars.OPENAI_BASE_URL }}

  # The one check to require. GitHub counts a skipped job as passed, so it runs after a failure too.
  gate:
    # A check belongs to the commit. So a pass for another branch goes by another name, as does
    # the job that is skipped on a closed pull request.
    name: >-
      Quality gate${{ github.event.pull_request.state == 'closed' && ' (closed)'
      || (needs.evals.outputs.other-branch
      || github.base_ref != github.event.repository.default_branch
      && github.event.merge_group.base_ref != format('refs/heads/{0}', github.event.repository.default_branch))
      && format(' for {0}', github.event.merge_group.base_ref || format('refs/heads/{0}', github.base_ref))
      || '' }}
    needs: [evals]
    if: always() && github.event.pull_request.state != 'closed'
    runs-on: ubuntu-latest
    timeout-minutes: 60
    permissions:
      contents: read
      pull-requests: write # the comment, and taking the label off after a push
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
          # The base commit must be there. In a merge queue it can lie further back.
          fetch-depth: ${{ github.event_name == 'merge_group' && '0' || '2' }}
      - uses: ./ # zizmor: ignore[self-repository]
        with:
          step: gate
          needs: ${{ toJSON(needs) }}
          install: uv pip install -r requirements.lock
          python-version: "3.11"
        env: *environment
