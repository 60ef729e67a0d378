"""Gets a report from every node: all in one step, then again from those that gave none."""

from collections.abc import Sequence

from gpucheck import clock
from gpucheck.launch.cluster import wire
from gpucheck.report.model import NodeReport
from gpucheck.schedulers.slurm.srun import Step, Task
from gpucheck.schedulers.slurm.steps import Launcher

MOST_AT_ONCE = 64  # steps for single nodes
LEAST_PATIENCE, SHORTEST_TRY = 3.0, 1.0
NODES_SHARE = 0.85  # of the time left; the rest is for starting Python there, and for the way back


class FanOut:
    def __init__(self, launcher: Launcher, arguments: Sequence[str], deadline: float) -> None:
        self.launcher, self.arguments, self.deadline = launcher, arguments, deadline
        self.reports: dict[str, NodeReport] = {}
        self.tries: dict[str, list[Task]] = {node: [] for node in launcher.allocation.nodes}
        self.open = set(self.tries)  # may still answer
        self._alone: set[Task] = set()
        self.launch(launcher.allocation.nodes)

    def launch(self, nodes: Sequence[str]) -> None:
        seconds = max(0.1, (self.deadline - clock.now()) * NODES_SHARE)
        for node, task in self.launcher.start(nodes, ["check", f"--timeout={seconds:.1f}", *self.arguments]).items():
            self.tries[node].append(task)

    def collect(self, node: str) -> None:
        for task in self.tries[node]:
            while task.messages:
                try:
                    self.reports.setdefault(node, wire.message_in(task.messages.pop(), NodeReport))
                    self.open.discard(node)
                except ValueError as error:
                    task.log.append(f"its report could not be read: {error}")

    @property
    def patience(self) -> float:
        """How long a node may take to start, going by the others: an image or a prolog can take minutes."""
        firsts = (tries[0] for tries in self.tries.values())
        delays = [task.started - task.step.began for task in firsts if task.started]
        return max(LEAST_PATIENCE, 3 * max(delays)) if delays else float("inf")

    def advance(self) -> None:
        for node in list(self.open):
            self.collect(node)
        waiting = [self.tries[node][-1] for node in self.tries if node in self.open]
        patience, busy = self.patience, {task.step for task in waiting if task.started and not task.is_lost}
        room = MOST_AT_ONCE - sum(not task.is_lost for task in self._alone)
        cut_short: dict[Step, list[str]] = {}
        for task in waiting:
            overdue = not task.started and task.step not in busy and task.silence > patience
            if task in self._alone or self.deadline - clock.now() < SHORTEST_TRY:
                if all(one.is_lost for one in self.tries[task.node]):
                    self.open.remove(task.node)
            elif was_cut_short(task):
                cut_short.setdefault(task.step, []).append(task.node)
            elif (task.is_lost or overdue) and room > 0:
                room -= 1
                self.launch([task.node])
                self._alone.add(self.tries[task.node][-1])
        for nodes in cut_short.values():
            self.launch(nodes)

    def run(self, leave_silent: bool) -> None:
        """With `leave_silent`, returns while nodes that Slurm has twice failed to start are still waited for."""

        def is_done() -> bool:
            self.advance()
            self.launcher.doing = f"{len(self.open)} of {len(self.tries)} nodes"
            patience, latest = self.patience, (self.tries[node][-1] for node in self.open)
            return all(
                leave_silent and one in self._alone and not one.started and one.silence > patience for one in latest
            )

        self.launcher.wait(self.deadline, is_done)
        for node in list(self.open):
            self.collect(node)

    @property
    def clocks(self) -> dict[str, float]:
        read = {node: [task.clock for task in self.tries[node] if task.clock is not None] for node in self.reports}
        return {node: max(offsets) for node, offsets in read.items() if offsets}


def was_cut_short(task: Task) -> bool:
    """srun ends a whole step when one node does not start, which says nothing against the nodes that did."""
    innocent = task.started is not None and task.status is None and task.step.ended
    return innocent and any(other.started is None for other in task.step.tasks.values())
