# The policy for the shipped recordings. A model this small misses some of the floors in
# policies/hosted.yaml, so it is held only to its own baseline.
models:
  judge: {name: smollm2-360m, params: {max_tokens: 400, frequency_penalty: 1}} # or it loops
prices:
  smollm2-360m: {input: 0, output: 0}
concurrency: 4
timeout: 3600 # a local model on a CPU is slow
gate:
  trials: 1 # it was recorded once, at temperature 0
  metrics:
    "pipeline::tokens": {max_rise: 0.10}
    "pipeline::retry_rate": {ceiling: 0.05}
    "pipeline::latency": {ceiling: 3600}
    "pipeline::latency:monthly": {ceiling: 1800}
    "pipeline::latency:apps": {ceiling: 1200}
    "pipeline::latency:market": {ceiling: 600}
