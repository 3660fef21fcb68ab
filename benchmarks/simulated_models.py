"""Noisy stand-ins for the models of the two applications in what_changed.py. They are no models."""

import json
import random
import re
import uuid

from support.endpoint import Http, completion

ADJECTIVES = ["slow", "broken", "handy", "neat", "odd"]
rng = random.Random(0)


def agent(request: dict) -> Http:
    """It skips the tool in 8% of trials, varies its calls, and errs in 4% of its answers."""
    system, question, *later = (message.get("content") or "" for message in request["messages"])
    topic, order = re.search(r"the (\w+) for order (\S+)\?", question).groups()
    offered = [tool["function"]["name"] for tool in request["tools"]]
    calls = []
    if not later:
        skips = 0.08 if "look the order up" in system else 0.6
        calls += [("opening_hours", {})] * (rng.random() < 0.2)
        if "look_up" in offered and rng.random() > skips:
            calls.append(("look_up", {"order": order if rng.random() < 0.8 else order.lower()}))
    if calls:
        made = [
            {
                "id": uuid.uuid4().hex,
                "type": "function",
                "function": {"name": name, "arguments": json.dumps(arguments)},
            }
            for name, arguments in calls
        ]
        return completion(None, "tool_calls", request["model"], tool_calls=made)
    knows = "shipped" in str(later) and f"Our {topic} policy" in system
    errs = rng.random() < (0.45 if request["model"] == "small" else 0.04)
    return completion("right" if knows and not errs else "wrong", model=request["model"])


def pipeline(request: dict) -> Http:
    """It names and quotes themes anew each time, and errs in 5% of them."""
    system, text = (message["content"] for message in request["messages"])
    worse = request["model"] == "small" or "Be creative" in system

    def errs() -> bool:
        return rng.random() < (0.5 if worse else 0.05)

    stage = request["response_format"]["json_schema"]["name"]
    document = {"monthly": _monthly, "app": _app, "market": _market}[stage](text, errs)
    return completion(json.dumps(document), model=request["model"])


def _monthly(text: str, errs) -> dict:
    reviews, themes = re.findall(r"\((\d) stars\) (.*)", text), []
    for sentiment, stars in ("positive", "45"), ("negative", "12"):
        if quotes := [review for rating, review in reviews if rating in stars]:
            quote = rng.choice(quotes)
            themes.append(
                {
                    "name": f"{rng.choice(ADJECTIVES)} {max(quote.split(), key=len).strip('.,')}",
                    "sentiment": "mixed" if errs() else sentiment,
                    "count": len(quotes),
                    "excerpts": [quote],
                }
            )
    return {"themes": themes}


def _app(text: str, errs) -> dict:
    found = re.findall(r': (.*) \((\w+), count (\d+)\), "(.*)"', text)
    themes = [
        {
            "name": name,
            "merges": [name],
            "sentiment": sentiment,
            "count": int(count) + errs(),
            "excerpts": [quote],
        }
        for name, sentiment, count, quote in found
    ]
    return {"themes": themes, "summary": f"Fix the {rng.choice(themes)['name']} first."}


def _market(text: str, errs) -> dict:
    apps = []
    for name, first, last in re.findall(r"(\w+)\. Positive mentions: \S+ (\d+)%, \S+ (\d+)%", text):
        change = int(last) - int(first)
        trend = "rising" if change > 10 else "falling" if change < -10 else "flat"
        apps.append({"app": name, "sentiment": "mixed", "trend": trend})
    claims = [{"app": apps[0]["app"], "theme": "its themes"}]
    return {"apps": apps, "differentiators": claims, "summary": "One leads."}
