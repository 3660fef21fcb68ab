name: llmeval
description: Runs the LLM evals and gates them against the base branch.

inputs:
  step:
    description: >-
      `all` runs and gates in one job. `run` runs one shard, and `gate` decides on the shards.
      `comment` posts a fork's verdict from a workflow_run.
    default: all
  shard:
    description: Which part of the suite to run, from 1.
    default: "1"
  shards:
    description: How many parts there are.
    default: "1"
  needs:
    description: For `gate`, the results of the shards' jobs, as toJSON(needs) gives them.
    default: "{}"
  source:
    description: A git URL or path from which to install llmeval. If empty, this action's folder.
    default: ""
  install:
    description: A shell command that installs your application, such as `uv pip install -e .`
    default: ""
  python-version:
    description: The version of Python, from 3.11 up.
    default: "3.12"
  working-directory:
    description: The folder that holds quality_gate.yaml.
    default: "."
  name:
    description: Keeps apart the comments, artifacts and caches of projects in one repository.
    default: "llmeval"
  comment:
    description: Whether to comment on the pull request.
    default: "true"
  github-token:
    description: For reading the pull request, the comment and the label. The evals do not get it.
    default: ${{ github.token }}

outputs:
  verdict:
    description: "`pass`, `blocked` or `unjudged`."
    value: ${{ steps.gate.outputs.verdict }}
  report:
    description: The path of the report.
    value: ${{ steps.gate.outputs.report }}

runs:
  using: composite
  steps:
    - name: Refuse an unknown step
      if: ${{ !contains(fromJSON('["all", "run", "gate", "comment"]'), inputs.step) }}
      shell: bash
      run: echo "::error::The step input must be all, run, gate or comment." && exit 2

    - uses: astral-sh/setup-uv@20cfd1bf945f4377ade1205e4dbc17946fc9a30d # v10.0.1
      with:
        python-version: ${{ inputs.python-version }}
        working-directory: ${{ inputs.working-directory }}
        activate-environment: true
        add-problem-matchers: false # they would turn a model's text into annotations

    - name: Install
      shell: bash
      working-directory: ${{ inputs.working-directory }}
      env:
        SOURCE: ${{ inputs.source || github.action_path }}
        INSTALL: ${{ inputs.step != 'comment' && inputs.install || '' }}
      run: |
        uv pip install --quiet --compile-bytecode "pytest-llmeval-gate[alerts] @ $SOURCE"
        bash -eo pipefail -c "$INSTALL"

    - name: Restore the judges' replies and what this pull request has run
      if: inputs.step != 'comment'
      uses: actions/cache/restore@55cc8345863c7cc4c66a329aec7e433d2d1c52a9 # v6.1.0
      with:
        path: ${{ inputs.working-directory }}/.llmeval/cache
        key: ${{ inputs.name }}-${{ inputs.step }}-${{ inputs.shard }}-${{ github.run_id }}-${{ github.run_attempt }}
        restore-keys: ${{ inputs.name }}-${{ inputs.step }}-${{ inputs.shard }}-

    - name: Run the evals
      id: run
      if: inputs.step == 'all' || inputs.step == 'run'
      shell: bash
      working-directory: ${{ inputs.working-directory }}
      env:
        NAME: ${{ inputs.name }}
        SHARD: ${{ inputs.shard }}
        SHARDS: ${{ inputs.shards }}
        LLMEVAL_GITHUB_TOKEN: ${{ inputs.github-token }}
      run: llmeval ci run "$RUNNER_TEMP/$NAME" --shard "$SHARD" --shards "$SHARDS"

    - name: Hand on the shard's report
      if: always() && inputs.step == 'run'
      uses: actions/upload-artifact@043fb46d1a93c77aae656e7c1c64a875d1fc6a0a # v7.0.1
      with:
        name: ${{ inputs.name }}-shard-${{ inputs.shard }}
        path: ${{ runner.temp }}/${{ inputs.name }}/shard-*.json
        if-no-files-found: ignore
        overwrite: true
        retention-days: 7

    - name: Collect the shards' reports
      if: inputs.step == 'gate'
      continue-on-error: true # the gate names what is missing
      uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
      with:
        pattern: ${{ inputs.name }}-shard-*
        path: ${{ runner.temp }}/${{ inputs.name }}
        merge-multiple: true

    - name: Decide
      id: gate
      if: always() && (inputs.step == 'all' || inputs.step == 'gate')
      shell: bash
      working-directory: ${{ inputs.working-directory }}
      env:
        NAME: ${{ inputs.name }}
        NEEDS: >-
          ${{ inputs.step == 'gate' && inputs.needs
          || format('{{"{0}": {{"result": "{1}"}}}}', github.job, steps.run.outcome) }}
        COMMENT: ${{ inputs.comment == 'true' && '--comment' || '--no-comment' }}
        LLMEVAL_GITHUB_TOKEN: ${{ inputs.github-token }}
      run: llmeval ci gate "$RUNNER_TEMP/$NAME" --needs "$NEEDS" --name "$NAME" "$COMMENT"

    - name: Make the report's page
      if: always() && steps.gate.outputs.evaluated == 'true'
      continue-on-error: true
      shell: bash
      working-directory: ${{ inputs.working-directory }}
      run: llmeval report --html .llmeval/report.html

    - name: Upload the report
      if: always() && steps.gate.outputs.report != ''
      continue-on-error: true
      uses: actions/upload-artifact@043fb46d1a93c77aae656e7c1c64a875d1fc6a0a # v7.0.1
      with:
        name: ${{ inputs.name }}-report
        path: ${{ inputs.working-directory }}/.llmeval/report.*
        include-hidden-files: true
        overwrite: true

    - name: Save the cache
      if: >-
        always() && inputs.step != 'comment'
        && hashFiles(format('{0}/.llmeval/cache/**', inputs.working-directory)) != ''
      uses: actions/cache/save@55cc8345863c7cc4c66a329aec7e433d2d1c52a9 # v6.1.0
      with:
        path: ${{ inputs.working-directory }}/.llmeval/cache
        key: ${{ inputs.name }}-${{ inputs.step }}-${{ inputs.shard }}-${{ github.run_id }}-${{ github.run_attempt }}

    - name: Fetch the fork's report
      if: inputs.step == 'comment'
      continue-on-error: true # the comment then says that there is none
      uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
      with:
        name: ${{ inputs.name }}-report
        path: ${{ runner.temp }}/${{ inputs.name }}
        run-id: ${{ github.event.workflow_run.id }}
        github-token: ${{ inputs.github-token }}

    - name: Comment on the fork's pull request
      if: inputs.step == 'comment'
      shell: bash
      env:
        NAME: ${{ inputs.name }}
        LLMEVAL_GITHUB_TOKEN: ${{ inputs.github-token }}
      run: llmeval ci comment "$RUNNER_TEMP/$NAME/report.json" --name "$NAME"
