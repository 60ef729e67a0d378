"""The answer is the same however the log was prefixed, wrapped, encoded or cut."""

import bz2
import gzip
import json
import lzma

import pytest

from gpucheck.errors import UsageError
from gpucheck.explain import reader
from gpucheck.explain.diagnose import explain_logs

ASSERTION = "MultinomialKernel.cu:256: block: [0,0,0], thread: [0,0,0] Assertion `sum > accZero` failed."
LOG = f"""step 1 loss 0.5 café
{ASSERTION}
Traceback (most recent call last):
  File "/home/user/agent.py", line 58, in hop
    keep = coin.cuda()
  File "/env/lib/python3.11/site-packages/torch/_tensor.py", line 9, in cuda
    return move(self)
RuntimeError: CUDA error: device-side assert triggered
"""
FRAME = "/home/user/agent.py:58 in hop: keep = coin.cuda()"


def prefixed(prefix, text=LOG):
    return "".join(prefix + line + "\n" for line in text.splitlines())


def docker(text):
    return "".join(json.dumps({"log": line + "\n", "stream": "stderr"}) + "\n" for line in text.splitlines())


FORMS = {
    "plain": LOG.encode(),
    "srun --label": prefixed(" 3: ").encode(),
    "torch rank": prefixed("[rank3]: ").encode(),
    "torchrun --tee": prefixed("[default3]:").encode(),
    "mpirun": prefixed("[1,3]<stderr>:").encode(),
    "pdsh": prefixed("gpu07: ").encode(),
    "ray": prefixed("\x1b[36m(Trainer pid=41, ip=192.0.2.1)\x1b[0m ").encode(),
    "timestamps": prefixed("[2026-03-02 08:14:21,120] ").encode(),
    "kubernetes": prefixed("2026-03-02T08:14:21.123456789Z stderr F ").encode(),
    "colours": LOG.replace("accZero", "\x1b[1;31maccZero\x1b[0m").encode(),
    "progress bar": LOG.replace("Multi", " 1%|# |\r 2%|## |\rMulti")
    .replace("Traceback", "\r 3%|### |Traceback")
    .encode(),
    "pasted": LOG.replace(" ", "\xa0").encode(),
    "CRLF": LOG.replace("\n", "\r\n").encode(),
    "BOM": LOG.encode("utf-8-sig"),
    "UTF-16": LOG.encode("utf-16"),
    "UTF-16 without BOM": LOG.encode("utf-16-be"),
    "Latin-1": LOG.encode("latin-1"),
    "invalid bytes": b"\xff\xc0\x00\x00" + LOG.encode(),
    "no final newline": LOG.rstrip().encode(),
    "docker": docker(LOG).replace(">", "\\u003e").encode(),
    "gzip": gzip.compress(LOG.encode("utf-16")),
    "bzip2": bz2.compress(LOG.encode()),
    "xz": lzma.compress(LOG.encode()),
}


@pytest.fixture
def explain(tmp_path):
    def of(content):
        (tmp_path / "job.log").write_bytes(content if isinstance(content, bytes) else content.encode())
        return explain_logs([str(tmp_path / "job.log")])

    return of


@pytest.mark.parametrize("form", FORMS)
def test_same_answer(explain, form):
    root, aftermath = explain(FORMS[form]).findings
    assert (root.id, root.owner, root.line, root.quote) == ("data.zero_probabilities", "code", 2, [ASSERTION])
    assert root.frame == FRAME
    assert root.rank == (3 if form in ("srun --label", "torch rank", "torchrun --tee", "mpirun") else None)
    assert (aftermath.status, aftermath.caused_by) == ("skip", root.id)


def test_interleaved_ranks_keep_their_own_frames(explain):
    other = LOG.replace(ASSERTION, "waiting").replace("agent.py", "peer.py").replace("device-side assert triggered", "")
    pairs = zip(prefixed("0: ", other).splitlines(), prefixed("5: ").splitlines(), strict=True)
    log = "\n".join(line for pair in pairs for line in pair) + "\nsrun: error: gpu01: tasks 0-3: Terminated"
    root = explain(log + "\nsrun: error: gpu02: tasks 4-7: Exited with exit code 1").findings[0]
    assert (root.rank, root.node, root.frame) == (5, "gpu02", FRAME)


NOTEBOOK_TRACEBACK = [
    "\x1b[0;31mRuntimeError\x1b[0m                              Traceback (most recent call last)",
    "Cell \x1b[0;32mIn[3], line 2\x1b[0m\n      1 net = Net()\n\x1b[0;32m----> 2\x1b[0m net.cuda()\n",
    "File \x1b[0;32m/env/site-packages/torch/cuda/__init__.py:239\x1b[0m, in _lazy_init()\n"
    '    235     "Cannot re-initialize CUDA in forked subprocess. To use CUDA with "\n--> 239 raise error\n',
    "\x1b[0;31mAssertionError\x1b[0m: Torch not compiled with CUDA enabled",
]


@pytest.mark.parametrize("indent", ["pasted", 1, None])
def test_notebook(explain, indent):
    cell = {"outputs": [{"traceback": NOTEBOOK_TRACEBACK}], "source": ["# CUDA out of memory. Tried to allocate\n"]}
    text = "\n".join(NOTEBOOK_TRACEBACK) if indent == "pasted" else json.dumps({"cells": [cell]}, indent=indent)
    (root,) = explain(text).findings
    assert (root.id, root.frame) == ("torch.cpu_only", "Cell In[3]:2: net.cuda()")


@pytest.mark.parametrize("separator", ["\n", " "])
@pytest.mark.parametrize("shift", range(-150, 30, 20))
def test_error_at_a_chunks_edge(explain, monkeypatch, separator, shift):
    monkeypatch.setattr(reader, "CHUNK", 1 << 14)
    filler = ("step ok" + separator) * 5000
    root = explain(filler[: (1 << 14) + shift] + separator + ASSERTION + separator + filler).findings[0]
    assert (root.id, root.count) == ("data.zero_probabilities", 1)
    assert "sum > accZero" in root.quote[0]
    assert len(root.quote[0]) < 600


def test_repeats_are_one_finding_and_hide_nothing_after_them(explain):
    repeated = "[rank1]: RuntimeError: CUDA error: device-side assert triggered\n" * 100_000
    root, aftermath = explain(repeated + ASSERTION).findings
    assert (root.line, aftermath.count) == (100_001, 100_000)


def test_truncated_gzip_gives_what_it_has(explain):
    report = explain(gzip.compress((LOG + "".join(f"{n}\n" for n in range(200))).encode())[:-30])
    assert report.findings[0].id == "data.zero_probabilities"
    assert "could not be read to its end" in report.notes[0]
    assert explain(gzip.compress(b"all is well\n" * 99)[:-9]).verdict == "undecided"


def test_folder_of_ranks(tmp_path):
    (tmp_path / "rank0.log").write_text("RuntimeError: Connection reset by peer\n")
    (tmp_path / "rank11.log.gz").write_bytes(gzip.compress(LOG.encode()))
    (tmp_path / "train.py").write_text("# Torch not compiled with CUDA enabled\n")
    (tmp_path / "model.pt").write_bytes(b"PK\x03\x04\0\0")
    report = explain_logs([str(tmp_path)])
    assert [file.path.rpartition("/")[2] for file in report.files] == ["rank0.log", "rank11.log.gz"]
    assert (report.findings[0].id, report.findings[0].rank) == ("data.zero_probabilities", 11)
    with pytest.raises(UsageError, match="zip archive"):
        explain_logs([str(tmp_path / "model.pt")])


def test_numbered_lines_agree_with_the_findings(tmp_path):
    (tmp_path / "job.log").write_bytes(FORMS["gzip"])
    assert list(reader.numbered_lines(str(tmp_path / "job.log"))) == list(enumerate(LOG.splitlines(), 1))


def test_a_report_is_not_read_as_a_log(tmp_path):
    (tmp_path / "report.json").write_text(json.dumps({"schema": 1, "kind": "node", "evidence": [ASSERTION]}))
    (tmp_path / "job.log").write_text("all is well\n")
    assert explain_logs([str(tmp_path)]).verdict == "pass"
    with pytest.raises(UsageError, match="gpucheck show"):
        explain_logs([str(tmp_path / "report.json")])
