import gzip
import json
import subprocess
import sys

import pytest

from gpucheck.bundle.archive import pack
from tests.bundle.tools import ECC_LOG, Written
from tests.cli.test_commands import SAVED, gpucheck

MANIFEST = {"format": 1, "kind": "bundle", "gpucheck": "0", "created": "", "public": False, "contents": {}}


def bundle_of(members=None, **manifest):
    described = json.dumps({**MANIFEST, "subject": "it \x1b[2J broke", **manifest})
    return pack("top", {"manifest.json": described, "report.json": SAVED.read_text(), **(members or {})})


def test_show_gives_the_bundles_report_and_diagnosis(node, tools, tmp_path):
    (tmp_path / "log").write_text(ECC_LOG)
    bundle = Written(node.equip(1, "cublasCreate=14"), "--log", tmp_path / "log")
    shown = gpucheck("show", bundle.path).stdout
    assert ("cublas.handle" in shown, "Root cause" in shown, "## Diagnosis" in shown) == (True, True, False)
    assert "## Diagnosis" in gpucheck("show", "-v", bundle.path).stdout
    assert json.loads(gpucheck("show", "--json", bundle.path).stdout) == bundle.report


def test_show_opens_what_explain_saved():
    saved = gpucheck("explain", "--json", "-", input=ECC_LOG).stdout
    assert gpucheck("show", "-", input=saved).stdout == gpucheck("explain", "-", input=ECC_LOG).stdout


def test_reading_needs_no_linux_and_writes_nothing(tmp_path):
    (tmp_path / "b").write_bytes(bundle_of({"../../escaped": "x", "ticket.md": "\x1b]0;title\x07"}))
    start = "import sys; sys.modules.update(dict.fromkeys(['resource', 'fcntl', 'pwd', 'psutil', 'pynvml', 'termios']))"
    program = [sys.executable, "-c", f"{start}; from gpucheck.__main__ import main; main()"]
    for arguments in (["show", "-v", "b"], ["show", "--format", "markdown", "b"], ["diff", "b", SAVED]):
        shown = subprocess.check_output([*program, *arguments], cwd=tmp_path, text=True)
        assert shown.replace("\n", "").isprintable()
    assert [path.name for path in tmp_path.iterdir()] == ["b"]


@pytest.mark.parametrize(
    ("make", "says"),
    [
        (lambda: bundle_of()[:-9], "cut short"),
        (lambda: gzip.compress(gzip.decompress(bundle_of())[:9000]), "not a whole tar"),
        (lambda: gzip.compress(b"a log"), "not a gpucheck bundle"),
        (lambda: pack("top", {"notes.txt": "x"}), "not a gpucheck bundle"),
        (lambda: gzip.compress(bytes(1 << 20)) * 5000, "unpacks to more"),
        (lambda: bundle_of({str(number): "" for number in range(2000)}), "unpacks to more"),
        (lambda: bytes(33 << 20), "larger than"),
        (lambda: bundle_of(format=2), "upgrade"),
        (lambda: bundle_of({"report.json": '{"schema": 2}'}), "upgrade"),
        (lambda: bundle_of({"report.json": "{"}), "not a whole"),
    ],
    ids=range(10),
)
def test_other_files_get_one_line(tmp_path, make, says):
    (tmp_path / "b").write_bytes(make())
    for process in (gpucheck("show", tmp_path / "b"), gpucheck("diff", SAVED, tmp_path / "b")):
        assert (process.returncode, process.stdout, process.stderr.count("\n")) == (2, "", 1)
        assert says in process.stderr
