"""Counts each run in the metrics and gives it a line in the log. Neither holds any content."""

import logging
import os

from prometheus_client import (
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    ProcessCollector,
    generate_latest,
)
from prometheus_client.multiprocess import MultiProcessCollector

from tailrace.records import Run
from tailrace.runs.hooks import Hooks

SECONDS = (0.05, 0.1, 0.25, 0.5, 1, 2, 4, 8, 15, 30, 60, 120, 300, 900)
MAX_MODELS = 100  # a client can name any model, and each name is a time series
logger = logging.getLogger("tailrace.runs")


class Metrics(Hooks):
    def __init__(self) -> None:
        self._registry = registry = CollectorRegistry()
        self._models: set[str] = set()
        ProcessCollector(registry=registry)

        def counter(name: str, help: str, *labels: str) -> Counter:
            return Counter(f"tailrace_{name}", help, ["agent", *labels], registry=registry)

        def histogram(name: str, help: str) -> Histogram:
            return Histogram(
                f"tailrace_{name}", help, ["agent"], buckets=SECONDS, registry=registry
            )

        self._runs = counter("runs", "Runs that have ended.", "protocol", "status")
        self._errors = counter("run_errors", "Runs that failed.", "code")
        self._tokens = counter("tokens", "Tokens of all model calls.", "model", "direction")
        self._cost = counter("cost_dollars", "Cost of the runs whose prices are known.", "model")
        self._duration = histogram("run_seconds", "From a run's request to its end.")
        self._first_token = histogram("first_token_seconds", "From a request to the first token.")
        self._live = Gauge(
            "tailrace_live_runs",
            "Runs that are queued or running.",
            registry=registry,
            multiprocess_mode="livesum",
        )

    def live_runs_changed(self, count: int) -> None:
        self._live.set(count)

    async def run_finished(self, run: Run) -> None:
        seconds = (run.finished_at or run.created_at) - run.created_at
        waited = run.first_token_at and run.first_token_at - run.created_at
        self._runs.labels(run.agent, run.protocol, run.status).inc()
        self._duration.labels(run.agent).observe(seconds)
        if waited is not None:
            self._first_token.labels(run.agent).observe(waited)
        if run.status == "failed":
            self._errors.labels(run.agent, run.error_code).inc()
        if run.input_tokens or run.output_tokens:
            model = self._label_for(run.model or "")
            self._tokens.labels(run.agent, model, "input").inc(run.input_tokens)
            self._tokens.labels(run.agent, model, "output").inc(run.output_tokens)
            self._cost.labels(run.agent, model).inc(run.cost or 0)
        names = (
            "agent",
            "protocol",
            "model",
            "status",
            "error_code",
            "input_tokens",
            "output_tokens",
        )
        fields = {name: getattr(run, name) for name in names}
        logger.info("Run ended", extra={"run_id": run.id, **fields, "seconds": round(seconds, 3)})

    def report(self) -> bytes:
        if "PROMETHEUS_MULTIPROC_DIR" not in os.environ:
            return generate_latest(self._registry)
        MultiProcessCollector(of_all_workers := CollectorRegistry())  # type: ignore[no-untyped-call]
        return generate_latest(of_all_workers)

    def _label_for(self, model: str) -> str:
        if len(self._models) < MAX_MODELS:
            self._models.add(model)
        return model if model in self._models else "other"
