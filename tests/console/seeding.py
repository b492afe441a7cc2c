"""Fills a database with finished runs, far faster than running them."""

import random
import time

import msgspec
from sqlalchemy import insert

from tailrace.db import schema
from tailrace.records import Run

MODELS = ["anthropic:claude-sonnet-5-6", "openai:gpt-6.2-sol", "compatible:llama3.2"]


def finished_run(number, *, age=0.0, took=1.0, **fields):
    began = time.time() - age
    usual = {
        "owner": "default",
        "agent": "agent",
        "model": MODELS[0],
        "status": "completed",
        "input_tokens": 100,
        "output_tokens": 10,
    }
    return Run(
        id=f"seeded-{number}",
        origin=f"seeded-{number}",
        thread_id=f"seeded-{number}",
        protocol="v3",
        input=b"",
        fingerprint=b"",
        log_kept=False,
        created_at=began,
        first_token_at=began + took / 4,
        finished_at=began + took,
        **usual | fields,
    )


def random_runs(count, days, **fields):
    chance = random.Random(7)
    for number in range(count):
        model = chance.choice(MODELS)
        yield finished_run(
            number,
            age=days * 86400 * (1 - (number + chance.random()) / count),
            took=chance.lognormvariate(1, 0.6),
            agent=chance.choice(["agent", "agent", "support"]),
            model=model,
            status="failed" if chance.random() < 0.02 else "completed",
            cost=None if model == MODELS[2] else chance.uniform(0.001, 0.02),
            **fields,
        )


def seed(connection, runs):
    connection.execute(insert(schema.runs), [msgspec.structs.asdict(run) for run in runs])
