"""Writes reproduce.py: the failing probe's own source, in a script that needs no gpucheck."""

import textwrap
from dataclasses import dataclass

from gpucheck.bundle.case import Case, problems_of
from gpucheck.bundle.recipes import recipe_for
from gpucheck.bundle.recorded import facts_of
from gpucheck.bundle.splice import splice
from gpucheck.report.log_text import CONFIRM
from gpucheck.report.model import LogFinding
from gpucheck.wording import harmless

HARNESS = "from .runtime.standalone import conclude, expect, in_processes, on_each_gpu, values\n"
COUNT_GPUS = """
from .nvidia.cuda import start
def count_gpus():
    start()
    expect(values["init"] >= {gpus}, "CUDA shows %d GPUs, and the job needs {gpus}" % values["init"])
    return values["init"]
"""
COUNT_AMD_GPUS = """
from .frameworks.pytorch import count_devices
def count_gpus():
    count_devices()
    expect(values["count"], "torch sees no GPU")
    return values["count"]
"""


@dataclass
class Script:
    text: str
    check_id: str
    needs: str
    seen_failing: bool  # otherwise it is the probe nearest to the log's error, or the basic one


def check_to_repeat(case: Case) -> tuple[str, str | None, bool]:
    problems = problems_of(case)
    lead = problems[0].finding.status if problems else None
    for finding in (problem.finding for problem in problems if problem.finding.status == lead):
        if not isinstance(finding, LogFinding):
            return finding.id, finding.subject, True
    confirming = (command for problem in problems for command in problem.finding.commands)
    names = next((command.removeprefix(CONFIRM) for command in confirming if command.startswith(CONFIRM)), "cuda")
    return names.split(",")[-1], None, False


def write_script(case: Case) -> Script:
    check_id, subject, seen_failing = check_to_repeat(case)
    facts = facts_of(case.report)
    recipe = recipe_for(check_id, subject, facts)
    counter = COUNT_AMD_GPUS if facts and facts.amd_node else COUNT_GPUS.format(gpus=facts.job.gpus if facts else 1)
    main = HARNESS + recipe.imports + (counter if "count_gpus" in recipe.body else "")
    main += f"\ndef reproduce():\n{textwrap.indent(recipe.body, '    ')}\n"
    main += f"def main():\n    conclude(reproduce, judged={recipe.judged})\n"
    header = [
        f"Repeats gpucheck's probe for {check_id}" + (f", first seen on {subject}." if subject else "."),
        f"Run it on {case.nodes[0] if case.nodes else 'the node'}, in a job, with {recipe.needs}.",
        "It needs no gpucheck and no root, and changes nothing. It exits 1 if a step fails, crashes or hangs.",
    ]
    comments = "".join(f"# {harmless(line).encode('ascii', 'backslashreplace').decode()}\n" for line in header)
    text = f'#!/usr/bin/env python3\n\n{comments}\n{splice(main)}\nif __name__ == "__main__":\n    main()\n'
    return Script(text, check_id, recipe.needs, seen_failing)
