name: llmeval-nightly

# Whole datasets with the cache off, so that a change at the provider shows.
on:
  schedule:
    - cron: "17 3 * * *"
  workflow_dispatch:

permissions: {}

concurrency:
  group: llmeval-nightly-${{ github.ref }}

jobs:
  evals:
    name: Evals
    runs-on: ubuntu-latest
    timeout-minutes: 120
    permissions:
      contents: read
    strategy:
      fail-fast: false
      matrix:
        shard: [1] # [1, 2, 3] splits the cases over three machines
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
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

  gate:
    name: Nightly verdict
    needs: [evals]
    if: always()
    runs-on: ubuntu-latest
    timeout-minutes: 240
    permissions:
      contents: read
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - uses: ./ # zizmor: ignore[self-repository]
        with:
          step: gate
          needs: ${{ toJSON(needs) }}
          install: uv pip install -r requirements.lock
          python-version: "3.11"
        env: *environment

      - name: Recall the count of failures
        if: always()
        uses: actions/cache/restore@55cc8345863c7cc4c66a329aec7e433d2d1c52a9 # v6.1.0
        with:
          path: "./.llmeval/alerts.json"
          key: llmeval-alerts-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: llmeval-alerts-
      - name: Alert
        if: always()
        working-directory: "."
        env:
          LLMEVAL_ALERT_URLS: ${{ secrets.LLMEVAL_ALERT_URLS }}
        run: llmeval alert
      - name: Keep the count of failures
        if: always()
        uses: actions/cache/save@55cc8345863c7cc4c66a329aec7e433d2d1c52a9 # v6.1.0
        with:
          path: "./.llmeval/alerts.json"
          key: llmeval-alerts-${{ github.run_id }}-${{ github.run_attempt }}
