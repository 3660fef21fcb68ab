# triage.py
import json
from pathlib import Path

from openai import OpenAI

client = OpenAI()
PROMPT = Path(__file__).with_name("prompt.txt").read_text().strip()
SCHEMA = {
    "type": "object",
    "properties": {
        "team": {"type": "string", "enum": ["billing", "bug", "shipping", "account"]},
        "order": {"type": ["string", "null"]},
    },
    "required": ["team", "order"],
    "additionalProperties": False,
}


def triage(ticket):
    reply = client.chat.completions.create(
        model="SmolLM2-1.7B-Instruct",
        messages=[{"role": "system", "content": PROMPT}, {"role": "user", "content": ticket}],
        temperature=0,
        max_tokens=60,
        response_format={
            "type": "json_schema",
            "json_schema": {"name": "triage", "strict": True, "schema": SCHEMA},
        },
    )
    return json.loads(reply.choices[0].message.content)
