"""Run the pipeline, and print its competitor report."""

import argparse
import json
from pathlib import Path

from openai import OpenAIError

from pipeline.agents import PROMPTS, Pipeline
from pipeline.reviews import BadReviews, read_reviews

parser = argparse.ArgumentParser(prog="python -m pipeline", description=__doc__)
parser.add_argument("--reviews", type=Path, default=PROMPTS.parent / "reviews.csv")
parser.add_argument("--database", type=Path, default=Path("pipeline.db"))
parser.add_argument("--version", default="v1", choices=sorted(p.name for p in PROMPTS.iterdir()))
options = parser.parse_args()
try:
    report = Pipeline(options.database, options.version).run(read_reviews(options.reviews))
except (BadReviews, OpenAIError) as error:
    parser.exit(2, f"error: {error}\n")
print(json.dumps(report, indent=2, ensure_ascii=False))
