gate: {trials: 2}
models: {app: gpt-4o-mini, judge: gpt-4o}
