"""A user's project on the made-up node, and the two ways to check it."""

import shlex
import textwrap

from tests import parts
from tests.standin.node import GPUCHECK, Run


class Project:
    def __init__(self, node, environment):
        self.node, self.environment, self.folder = node, environment, node.folder / "work"
        self.site = parts.site_packages(environment)
        node.env["PATH"] = f"{environment}/bin:/usr/bin:/bin"

    def write(self, files, root=None):
        for name, text in files.items():
            path = (root or self.folder) / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(text if isinstance(text, bytes) else textwrap.dedent(text).lstrip("\n").encode())
            path.chmod(0o755)
        return self

    def install(self, name, files, version="1.0", requires=(), site=None):
        """A made-up distribution."""
        record = f"{name.replace('-', '_')}-{version}.dist-info"
        self.write(files, site or self.site)
        rows = "".join(f"{file},,{((site or self.site) / file).stat().st_size}\n" for file in files)
        metadata = f"Name: {name}\nVersion: {version}\n" + "".join(f"Requires-Dist: {one}\n" for one in requires)
        return self.write({f"{record}/RECORD": rows, f"{record}/METADATA": metadata}, site or self.site)

    def borrow(self, *folders):
        """Let the environment import from these folders too."""
        with open(self.site / "borrowed.pth", "a") as file:
            file.writelines(f"{folder}\n" for folder in folders)
        return self

    def with_torch(self):
        torchrun = f"#!{self.environment}/bin/python\nfrom torch.distributed.run import main\nmain()\n"
        return self.write({"bin/torchrun": torchrun}, self.environment).borrow(parts.site_packages(parts.cpu_torch()))

    def shell(self, *lines, env=None):
        return self.node.execute("bash", "--norc", "-ec", "\n".join(lines), env=env)

    def _files(self):
        return sorted(path for path in self.folder.rglob("*") if ".venv" not in path.parts)

    def script(self, file, *options, arguments=(), env=None, before=()):
        """`gpucheck script`, which must leave the project's files as they are."""
        files = self._files()
        run = Run(self.shell(*before, shlex.join([GPUCHECK, "script", "--json", *options, file, *arguments]), env=env))
        assert before or self._files() == files
        return run

    def batch(self, text, *options, **more):
        return self.write({"job.sh": "#!/bin/bash\n" + textwrap.dedent(text).lstrip("\n")}).script(
            "job.sh", *options, **more
        )

    def run(self, command, *options, env=None, before=()):
        """`gpucheck run`, with its report. `stdout` is the command's own."""
        report = self.node.folder / "report.json"
        report.unlink(missing_ok=True)
        start = shlex.join([GPUCHECK, "run", "--save", str(report), *(options or ("--only", "program,script")), "--"])
        done = self.shell(*before, f"{start} {command}", env=env)
        assert report.exists(), done.stderr
        printed, done.stdout = done.stdout, report.read_text()
        run = Run(done)
        run.stdout = printed
        return run
