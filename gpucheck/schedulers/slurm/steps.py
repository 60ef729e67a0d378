"""Starts gpucheck on the job's nodes as steps, follows what each node says, and ends the steps again."""

import contextlib
import selectors
import signal
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

from gpucheck import clock
from gpucheck.process.commands import run_all, variables_without
from gpucheck.report.files import encode_json
from gpucheck.schedulers.slurm.allocation import Allocation, Component
from gpucheck.schedulers.slurm.srun import MARKER, JobStep, RemoteTask

_POLL, _EXIT_GRACE, _SIGNAL_SECONDS, _CANCEL_SECONDS = 0.05, 0.5, 0.7, 10.0
_ABORT_SECONDS = 35.0  # srun waits 32 s for the tasks of a step that it aborts
_HOME = str(Path(__file__).absolute().parents[3])
_START = "import sys; sys.path.insert(0, sys.argv.pop(1)); from gpucheck.__main__ import main; main()"
# The shell speaks first, since Python can take minutes to start from a cold file system. A container may have a
# gpucheck of its own in place of ours. The step's status is always 0, so that srun ends no other node's task.
ON_THE_NODE = f"""echo "{MARKER} hello $SLURMD_NODENAME $SLURM_STEPID"; python=$1 start=$2 home=$3; shift 3
if [ -x "$python" ] && [ -d "$home/gpucheck" ]; then "$python" -c "$start" "$home" "$@"; else gpucheck "$@"; fi 2>&1
printf '\\n{MARKER} exit %s\\n' $?"""
# A job that was submitted with --export=NONE would give its steps no PATH, and so another Python.
_USUAL_OPTIONS = ("--mpi=none", "--cpu-bind=none", "--export=ALL")
_FIXED_OPTIONS = ("--ntasks-per-node=1", "--label", "--kill-on-bad-exit=0", "--wait=0")


class StepRunner:
    def __init__(self, allocation: Allocation, progress: Callable[[list[str]], None] | None = None) -> None:
        self.allocation, self.progress = allocation, progress
        self.activity = ""
        self.steps: list[JobStep] = []
        self._selector = selectors.DefaultSelector()

    def _gpu_options(self, gpus: int, nodes: int) -> list[str]:
        if not gpus or any(word.startswith(("--gpus", "--gres=", "-G")) for word in self.allocation.srun_arguments):
            return []
        # In a job that asked for a total, Slurm can refuse one node its GPUs by the node.
        return [f"--gpus-per-node={gpus}" if nodes > 1 else f"--gpus={gpus}"]

    def start(self, nodes: Iterable[str], words: Sequence[str], with_stdin: bool = False) -> dict[str, RemoteTask]:
        """Start `gpucheck cluster-node`, in a step for each GPU count: one that names no count may get too few."""
        alike: dict[tuple[Component, int], list[str]] = {}
        for node in nodes:
            alike.setdefault((self.allocation.components[node], self.allocation.gpus[node]), []).append(node)
        tasks: dict[str, RemoteTask] = {}
        for (component, gpus), names in alike.items():
            command = ["srun", *_USUAL_OPTIONS, *self._gpu_options(gpus, len(names))]
            if component.het_group is not None:
                command.append(f"--het-group={component.het_group}")
            command += [*self.allocation.srun_arguments, "--job-name=gpucheck", *_FIXED_OPTIONS]
            command += [f"--nodes={len(names)}", f"--ntasks={len(names)}", f"--nodelist={','.join(names)}"]
            command += ["/bin/sh", "-c", ON_THE_NODE, "gpucheck", sys.executable, _START, _HOME, "cluster-node", *words]
            if self.allocation.is_for_cpu_work(names[0]):
                command.append("--gpus=0")
            step = JobStep(command, names, with_stdin)
            for pipe in step.unread:
                self._selector.register(pipe, selectors.EVENT_READ, step)
            self.steps.append(step)
            tasks |= step.tasks
        return tasks

    @property
    def running(self) -> list[JobStep]:
        return [step for step in self.steps if not step.ended]

    def broadcast(self, order: object) -> None:
        for step in self.running:
            if step.process.stdin:
                step.unsent += encode_json(order) + b"\n"

    def _poll(self) -> None:
        """Read and write for a moment. Judging after each line would cost time in the square of the nodes."""
        until = clock.now() + _POLL
        while (left := until - clock.now()) > 0:
            exited = {step for step in self.running if step.process.poll() is not None}
            for step in self.running:
                step.write()
            for key, _ in self._selector.select(left):
                if key.data.read(key.fileobj):
                    exited.discard(key.data)
                else:
                    self._selector.unregister(key.fileobj)
            for step in self.running:
                step.polled_at, step.ended = clock.now(), step in exited
        if self.progress:
            self.progress([self.activity])

    def wait(self, deadline: float, done: Callable[[], bool]) -> None:
        while clock.now() < deadline and not done():
            self._poll()

    def _cancel(self, steps: Sequence[JobStep]) -> None:
        """Cancel steps through the controller, since an srun that waits for a frozen node passes no signal on."""
        jobs = {step: self.allocation.components[next(iter(step.tasks))].job for step in steps}
        ids = [f"{job}.{step.number}" for step, job in jobs.items() if step.number is not None]
        # TERM lets the probes remove their scratch folders, but goes straight to the nodes, and waits for a frozen one.
        for options, seconds in ((["--signal=TERM"], _SIGNAL_SECONDS), ([], _CANCEL_SECONDS)):
            run_all({one: ["scancel", *options, one] for one in ids}, seconds, variables=variables_without("SCANCEL_"))
            self.wait(clock.now() + _EXIT_GRACE / 2, lambda: all(step.ended for step in steps))

    def end(self, steps: Iterable[JobStep], seconds: float = 0.0) -> None:
        """End steps, after giving them `seconds` to end by themselves."""
        chosen = set(steps)
        for step in chosen:
            if step.process.stdin:  # tells the nodes that no more orders will come
                step.process.stdin.close()
        self.wait(clock.now() + max(_EXIT_GRACE, seconds), lambda: all(step.ended for step in chosen))
        if stuck := [step for step in chosen if not step.ended and step.has_work]:
            self._cancel(stuck)
        for step in chosen:
            step.kill()

    def wait_for_aborts(self, deadline: float) -> None:
        """Wait for each srun that has given up on a node: killed, it would leave its step in Slurm's list."""
        giving_up = [step for step in self.running if any(task.launch_error for task in step.tasks.values())]
        self.wait(min(deadline, clock.now() + _ABORT_SECONDS), lambda: all(step.ended for step in giving_up))

    def close(self) -> None:
        self.progress = None
        self.end(self.running)
        self._selector.close()
        for pipe in (pipe for step in self.steps for pipe in step.unread):
            pipe.close()


@contextlib.contextmanager
def step_runner(allocation: Allocation, progress: Callable[[list[str]], None] | None = None) -> Iterator[StepRunner]:
    """A runner whose steps are ended on exit, and before a SIGTERM or SIGHUP ends this process."""
    received: list[int] = []

    def unwind(number: int, _: object) -> None:
        received.append(number)
        if len(received) == 1:
            raise SystemExit(128 + number)

    heeded = [number for number in (signal.SIGTERM, signal.SIGHUP) if signal.getsignal(number) != signal.SIG_IGN]
    earlier = {number: signal.signal(number, unwind) for number in heeded}
    try:
        with contextlib.closing(StepRunner(allocation, progress)) as runner:
            yield runner
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)
        if received:
            signal.raise_signal(received[0])
