# yaml-language-server: $schema=schemas/policy.json
models:
  app: SmolLM2-1.7B-Instruct
prices:
  SmolLM2-1.7B-Instruct: {input: 0, output: 0} # it runs locally
concurrency: 2
gate:
  trials: 3
  metrics:
    is_json: {floor: 1.0}
ci: {replay: always, paths: [src, action.yml, requirements.lock]}
