"""A support agent with its own OpenAI client, a retriever and two tools. PLANT names a fault."""

import json
import os
import random
import uuid

from openai import OpenAI

from pytest_llmeval import traceable

PLANT = os.environ.get("PLANT")
TOPICS = ["refund", "delivery", "invoice", "warranty", "address", "voucher"]
PASSAGES = {topic: f"Our {topic} policy is explained in the {topic} leaflet." for topic in TOPICS}
client = OpenAI()


@traceable(kind="retrieval")
def search(question: str) -> list[dict]:
    """The right passage, and one of the others by chance."""
    best = next(n for n, topic in enumerate(TOPICS) if topic in question)
    others = TOPICS[:best] + TOPICS[best + 1 :]
    misses = PLANT == "retriever" and best % 2
    found = random.sample(others, 2) if misses else [TOPICS[best], random.choice(others)]
    return [{"id": str(uuid.uuid4()), "text": PASSAGES[t], "score": random.random()} for t in found]


@traceable(kind="tool")
def look_up(order: str) -> dict:
    return {"order": order, "status": "shipped", "trace": uuid.uuid4().hex}


@traceable(kind="tool")
def opening_hours() -> str:
    return "weekdays"


def answer(question: str, customer: str) -> str:
    tools = {"opening_hours": opening_hours} | ({} if PLANT == "tool" else {"look_up": look_up})
    rule = "Keep answers short." if PLANT == "prompt" else "Always look the order up first."
    system = [
        f"You support {customer}, a customer of our shop, in plain words.",
        f"Today is {os.environ['TODAY']}. This is conversation {uuid.uuid4()}.",
        rule,
        "Use these passages:",
        *(f"[{n}] {found['text']}" for n, found in enumerate(search(question), 1)),
    ]
    messages = [
        {"role": "system", "content": "\n".join(system)},
        {"role": "user", "content": f"Question: {question}"},
    ]
    while True:
        reply = client.chat.completions.create(
            model="small" if PLANT == "model" else "large",
            messages=messages,
            tools=[{"type": "function", "function": {"name": name}} for name in tools],
            seed=random.randrange(10**6),
        )
        if not (said := reply.choices[0].message).tool_calls:
            return said.content
        messages.append(said.model_dump(exclude_none=True))
        for call in said.tool_calls:
            result = tools[call.function.name](**json.loads(call.function.arguments))
            messages.append(
                {"role": "tool", "tool_call_id": call.id, "content": json.dumps(result)}
            )
