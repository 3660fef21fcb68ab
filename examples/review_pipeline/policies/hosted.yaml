# For a hosted model: copy it over quality_gate.yaml, and set PIPELINE_MODEL.
# `llmeval baseline advise` suggests floors for the other evals from your baseline's spread.
models:
  judge: gpt-4o
concurrency: 16
max_spend: 5.00
gate:
  metrics:
    schema: {floor: 0.995}
    specific: {floor: 0.85}
    relevant: {floor: 0.80}
    sentiment: {floor: 0.75}
    plausible: {floor: 0.95}
    distinct: {floor: 0.90}
    actionable: {floor: 0.70}
    consistent: {floor: 0.90}
    "pipeline::tokens": {max_rise: 0.10}
    "pipeline::cost": {max_rise: 0.10}
    "pipeline::retry_rate": {ceiling: 0.05}
    "pipeline::latency": {ceiling: 120}
    "pipeline::latency:monthly": {ceiling: 60}
    "pipeline::latency:apps": {ceiling: 45}
    "pipeline::latency:market": {ceiling: 30}
