"""A process that measures, as its parent sees it. It is replaced when it dies."""

import signal

from te.autotune.measuring.jobs import Job, Outcome
from te.runtime.worker_process import WorkerProcess


class MeasuringProcess(WorkerProcess):
    def __init__(self) -> None:
        super().__init__("te.autotune.measuring.worker")

    def run(self, job: Job) -> Outcome:
        if self.has_died:
            self.discard()  # it died while idle, which is not this job's fault
        child, step = self.start(), None
        try:
            child.pipe.send(job)
            while child.pipe.poll(job.timeout if step else None):
                step = child.pipe.recv()
                if isinstance(step, Outcome):
                    if step.status == "error":  # a fault of a GPU spoils the whole process
                        self.discard()
                    return step
            self.discard()
            return Outcome("timeout", f"{step} took more than {job.timeout:g} s.".capitalize())
        except (EOFError, OSError):
            ending = _ending(child.process.wait())
            where = f"during {step}" if step else "between steps"
            return Outcome("crash", f"The worker {ending} {where}. {self.discard()}".strip())


def _ending(code: int) -> str:
    return f"exited with status {code}" if code >= 0 else f"died ({signal.strsignal(-code)})"
