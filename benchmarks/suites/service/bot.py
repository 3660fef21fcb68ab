"""A web service with its own OpenAI client, a database and one tool."""

import os
from typing import Annotated

import openai
from fastapi import Depends, FastAPI
from sqlalchemy import text
from sqlalchemy.orm import Session

app, client = FastAPI(), openai.OpenAI()


def database():
    raise ConnectionError("the database is not there in tests")


def look_up(question):
    raise ConnectionError("the order service is not there in tests")


@app.post("/ask")
def ask(question: str, session: Annotated[Session, Depends(database)]):
    messages = [
        {"role": "system", "content": f"You work for {os.environ['SHOP']}. {look_up(question)}"},
        {"role": "user", "content": question},
    ]
    reply = client.chat.completions.create(model=os.environ["BENCH_MODEL"], messages=messages)
    answer = reply.choices[0].message.content
    session.execute(text("INSERT INTO answers VALUES (:answer)"), {"answer": answer})
    return answer
