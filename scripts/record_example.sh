#!/usr/bin/env bash
# Records the root example again, and writes its baseline.
# Set OPENAI_BASE_URL and OPENAI_API_KEY, and the model's name in quality_gate.yaml.
set -euo pipefail
cd "$(dirname "$0")/.."

rm -rf recordings
llmeval baseline update evals --llmeval-record

# The worse prompt is blocked on its first trial, so one is recorded. Exit 1 is that block.
PROMPT=triage_short pytest evals --llmeval-record --llmeval-trials 1 || [ $? -eq 1 ]
