"""Gives the job each signal exactly once, although its parent stands in the way.

A terminal, `kill -- -GROUP` and Slurm signal the job as well as its parent, and a second copy would have it save two
checkpoints. A plain `kill` reaches only the parent. A witness, which is an idle process beside the job, tells which.
"""

import os
import resource
import select
import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    import signal
else:  # the same without its enums, whose imports would cost a megabyte for each task
    import _signal as signal

EVENT = signal.SIGRTMAX - 1  # from the sampler: there is something to report
_JOB_CONTROL = {signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU}  # these stop the parent along with the job
_TAKEN = signal.valid_signals() - _JOB_CONTROL - {signal.SIGKILL, signal.SIGSTOP}
_OWN = {signal.SIGCHLD, signal.SIGPIPE, EVENT}
_STOPPING = {signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGQUIT}
_WITNESS_SECONDS = 0.1
_WINDING_DOWN_SECONDS, _PROMPT_END_SECONDS = 600, 30  # after SIGTERM, and after the others, which a job may outlive


def close_all_but(*kept: int) -> None:
    for descriptor in map(int, os.listdir("/proc/self/fd")):
        if descriptor not in kept:
            os.closerange(descriptor, descriptor + 1)


def ignore_checkpoint_cues() -> None:
    """A job may be sent these as its cue to save a checkpoint."""
    for number in (signal.SIGUSR1, signal.SIGUSR2):
        signal.signal(number, signal.SIG_IGN)


def kill(pid: int) -> None:
    os.kill(pid, signal.SIGKILL)


def _testify(questions: int, answers: int) -> None:
    close_all_but(questions, answers)
    for number in iter(lambda: os.read(questions, 1), b""):
        os.write(answers, b"y" if signal.sigtimedwait([number[0]], _WITNESS_SECONDS) else b"n")


class Mailbox:
    """Blocks the signals, so that they wait to be taken one at a time."""

    def __init__(self) -> None:
        self.mask = signal.pthread_sigmask(signal.SIG_BLOCK, _TAKEN)
        self.on_child = signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        self.stopping_until = 0.0
        self.witness = self.questions = self.answers = -1

    def restore(self) -> None:
        """Before an exec: put the signals back as gpucheck was given them."""
        signal.signal(signal.SIGCHLD, self.on_child)
        for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these
            signal.signal(number, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_SETMASK, self.mask)

    def start_witness(self) -> None:
        (asked, self.questions), (self.answers, answering) = os.pipe(), os.pipe()
        self.witness = os.fork()
        if self.witness == 0:
            try:
                _testify(asked, answering)
            finally:
                os._exit(0)
        os.close(asked)
        os.close(answering)

    def dismiss_witness(self) -> None:
        os.close(self.questions)
        os.waitpid(self.witness, 0)

    def _witness_got(self, number: int) -> bool:
        try:
            os.write(self.questions, bytes([number]))
            return bool(select.select([self.answers], [], [], 2.0)[0]) and os.read(self.answers, 1) == b"y"
        except OSError:
            return False

    def _note_stopping(self, number: int) -> None:
        seconds = _WINDING_DOWN_SECONDS if number == signal.SIGTERM else _PROMPT_END_SECONDS
        self.stopping_until = max(self.stopping_until, time.monotonic() + seconds)

    def forward_next(self, child: int, seconds: float) -> "int | None":
        """Wait for a signal, pass it on unless the child has had it, and return its number."""
        received = signal.sigtimedwait(_TAKEN, seconds)
        if received is None:
            return None
        number = received.si_signo
        if number in _STOPPING:
            self._note_stopping(number)
        if number not in _OWN and not (self._witness_got(number) and os.getpgid(child) == os.getpgrp()):
            os.kill(child, number)
        return number

    def was_told_to_stop(self) -> bool:
        """Whether somebody has lately asked the job to end. Such a signal may still be waiting, and is then spent."""
        while True:
            received = signal.sigtimedwait(_STOPPING, 0)
            if received is None:
                return time.monotonic() < self.stopping_until
            self._witness_got(received.si_signo)
            self._note_stopping(received.si_signo)


def exit_like(status: int) -> None:
    """End with this wait status: a shell and Slurm tell a death by signal from an exit."""
    if not os.WIFSIGNALED(status):
        os._exit(os.WEXITSTATUS(status))
    number = os.WTERMSIG(status)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # ours would replace the job's
    if number != signal.SIGKILL:
        signal.signal(number, signal.SIG_DFL)
    os.kill(os.getpid(), number)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [number])
    os._exit(128 + number)  # a container's first process ignores that signal
