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
  group: llmeval-${{ github.event.pull_request.number || github.sha }}
  # A label or an edit waits for the run under way, and reuses its results.
  cancel-in-progress: ${{ github.event.action == 'synchronize' }}

jobs:
  evals:
    name: Evals
    runs-on: ubuntu-latest
    timeout-minutes: 30
    permissions:
      contents: read
      pull-requests: read # a merge queue's event does not carry the labels
    strategy:
      fail-fast: false
      matrix:
        shard: [1] # [1, 2, 3] splits the cases over three machines
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
          # The base commit must be there. In a merge queue it can lie further back.
          fetch-depth: ${{ github.event_name == 'merge_group' && '0' || '2' }}
      - uses: ./.github/actions/llmeval # zizmor: ignore[self-repository]
        with:
          step: run
          shard: ${{ matrix.shard }}
          shards: ${{ strategy.job-total }}
        env:
          OPENAI_BASE_URL: ${{ vars.OPENAI_BASE_URL }}
          OPENAI_API_KEY: ${{ secrets.OPENAI_API_KEY }}

  # The one check to require. It runs always, because GitHub counts a skipped job as passed.
  gate:
    # A check belongs to the commit, so a pass for another branch must go by another name.
    name: >-
      Quality gate${{ github.base_ref != github.event.repository.default_branch
      && github.event.merge_group.base_ref != format('refs/heads/{0}', github.event.repository.default_branch)
      && format(' for {0}', github.event.merge_group.base_ref || format('refs/heads/{0}', github.base_ref))
      || '' }}
    needs: [evals]
    if: always()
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
      - uses: ./.github/actions/llmeval # zizmor: ignore[self-repository]
        with:
          step: gate
          needs: ${{ toJSON(needs) }}
        env:
          OPENAI_BASE_URL: ${{ vars.OPENAI_BASE_URL }}
          OPENAI_API_KEY: ${{ secrets.OPENAI_API_KEY }}
