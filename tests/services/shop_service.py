"""A service to gate. It repeats what it is asked, and calls no model."""

import asyncio
import json
from typing import Annotated

from fastapi import Depends, FastAPI, Header, HTTPException, Request
from fastapi.responses import JSONResponse, RedirectResponse, StreamingResponse
from pydantic import BaseModel

TOKEN = "open-sesame-4711"
app = FastAPI()
state = {"mode": "well", "seen": []}


class Question(BaseModel):
    question: str


async def guard(request: Request, authorization: Annotated[str, Header()] = ""):
    state["seen"].append({"target": request.scope["raw_path"].decode(), **request.headers})
    if authorization != f"Bearer {TOKEN}":
        raise HTTPException(401, f"{authorization} is not known")


guarded = {"dependencies": [Depends(guard)]}


@app.post("/control")
async def control(mode: str):
    seen, state["seen"], state["mode"] = state["seen"], [], mode
    return seen


@app.post("/chat", **guarded)
async def chat(asked: Question):
    mode = state["mode"]
    if mode == "down" or (mode == "waking" and len(state["seen"]) == 1):
        raise HTTPException(503, "no model is loaded", {"Retry-After": "0"})
    if mode == "waking" and len(state["seen"]) == 2:
        raise HTTPException(429, "slow down", {"Retry-After": "0"})
    if mode == "buggy":
        raise KeyError("order")
    await asyncio.sleep(0.02)
    answer = "No idea." if mode == "worse" else asked.question
    reply = JSONResponse({"data": {"answer": answer}, "caller": TOKEN})
    reply.set_cookie("session", "1")
    return reply


@app.get("/find/{topic:path}", **guarded)
async def find(topic: str, q: str, request: Request):
    assert list(request.query_params) == ["q"] and topic == q
    return q


@app.post("/search", **guarded)
async def search(asked: Question):
    page = "other" if state["mode"] == "worse" else asked.question
    return {
        "answer": f'It says "page {asked.question}".',
        "found": [{"id": page, "text": f"page {page}"}],
    }


@app.post("/moved", **guarded)
async def moved():
    return RedirectResponse("/chat")


@app.post("/stream/{form}", **guarded)
async def stream(form: str, asked: Question):
    events = [{"kind": "start"}, *({"delta": letter} for letter in asked.question)]
    lines = [json.dumps(event, ensure_ascii=False) for event in events]
    kind, text = {
        "sse": ("text/event-stream", "".join(f"data: {x}\n\n" for x in [*lines, "[DONE]"])),
        "ndjson": ("application/x-ndjson", "\n".join(lines)),
        "text": ("text/plain", asked.question),
    }[form]

    async def chunks(data):
        for start in range(0, len(data), 7):  # which cuts events and characters in two
            yield data[start : start + 7]

    return StreamingResponse(chunks(text.encode()), media_type=kind)
