"""What a procedure is given: the bench, its folder, and someone to tell how it is going."""

from dataclasses import dataclass

from instrument_app.bench.bench import Bench
from instrument_app.learning.tasks import Task
from instrument_app.procedures.monitor import Monitor
from instrument_app.storage.run import Run


@dataclass(frozen=True)
class Context:
    bench: Bench
    run: Run
    monitor: Monitor
    task: Task | None = None

    def needed_task(self) -> Task:
        assert self.task is not None, "the procedure was started without its task"
        return self.task
