"""Finds the faults of a sweep's data and models before its first job starts."""

import json
from collections.abc import Sequence
from pathlib import Path

from runner.config import Config, is_users
from runner.console.progress import loading
from runner.errors import ConfigError
from runner.experiment.build import ProgramCache
from runner.script.interpreter import compiled
from runner.sweep.executors.base import Executor, Message
from runner.sweep.executors.pool import WorkerPool
from runner.sweep.job_queue import JobQueue
from runner.sweep.jobs import Job


def check_data(jobs: Sequence[Job]) -> None:
    """Read the files that the jobs name, which is sooner done than starting TensorFlow."""
    for script in filter(None, {job.request.config["script"] for job in jobs}):
        compiled(Path(script))
    cache = ProgramCache()
    configs = [job.request.config for job in jobs if job.request.config["data"].get("path")]
    for config in sorted(configs, key=lambda config: json.dumps(config["data"])):
        if not is_users(config["data"]):  # Which may load TensorFlow, and so claim a GPU.
            cache.data(config)


def check_models(executor: Executor, jobs: Sequence[Job], sweep: Path, search: Config) -> None:
    """Have the workers build each distinct model. A launcher has none until its jobs start."""
    if not isinstance(executor, WorkerPool):
        return

    def order(job: Job) -> Message:
        return {"order": "check", "config": job.request.config, "sweep": str(sweep)}

    def handle(job: Job, event: Message) -> None:
        # Any other error is that job's own, and is recorded when it runs.
        if event.get("refused"):
            key = "search.metric" if search.get("metric") else "checkpoint.metric"
            raise ConfigError(event["error"].replace("checkpoint.metric", key))
        if event.get("validates") is False and search["kind"] != "grid":
            raise ConfigError("A search needs validation data. Set data.val_fraction above 0.")

    distinct: dict[object, Job] = {}
    for job in (job for job in jobs if not job.request.config["script"]):
        config = job.request.config
        outer = config["checkpoint"]["metric"], config["early_stopping"]["patience"]
        distinct[job.program, *outer, config["train"]["epochs"] is None] = job
    with loading():
        executor.run(JobQueue(distinct.values()), order, handle, lambda: False)
