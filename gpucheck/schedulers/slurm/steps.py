"""Starts gpucheck on the job's nodes as steps, follows what each node says, and ends the steps again."""

import contextlib
import os
import selectors
import signal
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

from gpucheck import clock
from gpucheck.process.commands import run_all
from gpucheck.report.files import encoded
from gpucheck.schedulers.slurm.allocation import Allocation, Component
from gpucheck.schedulers.slurm.srun import MARKER, Step, Task

POLL, EXIT_GRACE, SIGNAL_SECONDS, CANCEL_SECONDS = 0.05, 0.5, 0.7, 10.0
ABORT_SECONDS = 35.0  # srun waits 32 s for the tasks of a step that it aborts
HOME = str(Path(__file__).absolute().parents[3])
START = "import sys; sys.path.insert(0, sys.argv.pop(1)); from gpucheck.__main__ import main; main()"
# The shell speaks first, since Python can take minutes to start from a cold file system. A container may have a
# gpucheck of its own in place of ours. The step's status is always 0, so that srun ends no other node's task.
ON_THE_NODE = f"""echo "{MARKER} hello $SLURMD_NODENAME $SLURM_STEPID"; python=$1 start=$2 home=$3; shift 3
if [ -x "$python" ] && [ -d "$home/gpucheck" ]; then "$python" -c "$start" "$home" "$@"; else gpucheck "$@"; fi 2>&1
printf '\\n{MARKER} exit %s\\n' $?"""
# A job that was submitted with --export=NONE would give its steps no PATH, and so another Python.
USUAL_OPTIONS = ("--mpi=none", "--cpu-bind=none", "--export=ALL")
FIXED_OPTIONS = ("--ntasks-per-node=1", "--label", "--kill-on-bad-exit=0", "--wait=0")


class Launcher:
    def __init__(self, allocation: Allocation, progress: Callable[[list[str]], None] | None = None) -> None:
        self.allocation, self.progress = allocation, progress
        self.doing = ""
        self.steps: list[Step] = []
        self._selector = selectors.DefaultSelector()

    def gpu_options(self, gpus: int, nodes: int) -> list[str]:
        if not gpus or any(word.startswith(("--gpus", "--gres=", "-G")) for word in self.allocation.srun_arguments):
            return []
        # In a job that asked for a total, Slurm can refuse one node its GPUs by the node.
        return [f"--gpus-per-node={gpus}" if nodes > 1 else f"--gpus={gpus}"]

    def start(self, nodes: Iterable[str], words: Sequence[str], talks: bool = False) -> dict[str, Task]:
        """One step, unless the nodes hold different numbers of GPUs: a step that names no number may get too few."""
        alike: dict[tuple[Component, int], list[str]] = {}
        for node in nodes:
            alike.setdefault((self.allocation.components[node], self.allocation.gpus[node]), []).append(node)
        tasks: dict[str, Task] = {}
        for (component, gpus), names in alike.items():
            command = ["srun", *USUAL_OPTIONS, *self.gpu_options(gpus, len(names))]
            if component.het_group is not None:
                command.append(f"--het-group={component.het_group}")
            command += [*self.allocation.srun_arguments, "--job-name=gpucheck", *FIXED_OPTIONS]
            command += [f"--nodes={len(names)}", f"--ntasks={len(names)}", f"--nodelist={','.join(names)}"]
            command += ["/bin/sh", "-c", ON_THE_NODE, "gpucheck", sys.executable, START, HOME, "cluster-node", *words]
            if self.allocation.is_for_cpu_work(names[0]):
                command.append("--gpus=0")
            step = Step(command, names, talks)
            for pipe in step.unread:
                self._selector.register(pipe, selectors.EVENT_READ, step)
            self.steps.append(step)
            tasks |= step.tasks
        return tasks

    @property
    def running(self) -> list[Step]:
        return [step for step in self.steps if not step.ended]

    def tell(self, order: object) -> None:
        for step in self.running:
            step.unsent += encoded(order) + b"\n" if step.process.stdin else b""

    def listen(self) -> None:
        """For a moment. Judging after every line would cost time in the square of the number of nodes."""
        until = clock.now() + POLL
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
                step.listened_until, step.ended = clock.now(), step in exited
        if self.progress:
            self.progress([self.doing])

    def wait(self, deadline: float, done: Callable[[], bool]) -> None:
        while clock.now() < deadline and not done():
            self.listen()

    def cancel(self, steps: Sequence[Step]) -> None:
        """Through the controller, since an srun that is waiting for a frozen node passes no signal on."""
        variables = {key: value for key, value in os.environ.items() if not key.startswith("SCANCEL_")}
        jobs = {step: self.allocation.components[next(iter(step.tasks))].job for step in steps}
        ids = [f"{job}.{step.number}" for step, job in jobs.items() if step.number is not None]
        # TERM lets the probes remove their scratch folders, but goes straight to the nodes, and waits for a frozen one.
        for options, seconds in ((["--signal=TERM"], SIGNAL_SECONDS), ([], CANCEL_SECONDS)):
            run_all({one: ["scancel", *options, one] for one in ids}, seconds, variables=variables)
            self.wait(clock.now() + EXIT_GRACE / 2, lambda: all(step.ended for step in steps))

    def end(self, steps: Iterable[Step], seconds: float = 0.0) -> None:
        """They have `seconds` to end by themselves."""
        chosen = set(steps)
        for step in chosen:
            step.hang_up()
        self.wait(clock.now() + max(EXIT_GRACE, seconds), lambda: all(step.ended for step in chosen))
        if stuck := [step for step in chosen if not step.ended and step.has_work]:
            self.cancel(stuck)
        for step in chosen:
            step.kill()

    def let_go(self, deadline: float) -> None:
        """An srun that has given up on a node is waited for: killed, it would leave its step in Slurm's list."""
        giving_up = [step for step in self.running if any(task.refusal for task in step.tasks.values())]
        self.wait(min(deadline, clock.now() + ABORT_SECONDS), lambda: all(step.ended for step in giving_up))

    def close(self) -> None:
        self.progress = None
        self.end(self.running)
        self._selector.close()
        for pipe in (pipe for step in self.steps for pipe in step.unread):
            pipe.close()


@contextlib.contextmanager
def launching(allocation: Allocation, progress: Callable[[list[str]], None] | None = None) -> Iterator[Launcher]:
    """A signal that would end this process does so only after its steps have been ended."""
    received: list[int] = []

    def unwind(number: int, _: object) -> None:
        received.append(number)
        if len(received) == 1:
            raise SystemExit(128 + number)

    heeded = [number for number in (signal.SIGTERM, signal.SIGHUP) if signal.getsignal(number) != signal.SIG_IGN]
    earlier = {number: signal.signal(number, unwind) for number in heeded}
    try:
        with contextlib.closing(Launcher(allocation, progress)) as launcher:
            yield launcher
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)
        if received:
            signal.raise_signal(received[0])
