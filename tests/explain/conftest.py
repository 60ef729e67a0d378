import pytest

from gpucheck.explain.diagnose import explain_logs


@pytest.fixture
def explain(tmp_path):
    """Diagnose one log, given as lines or as the file's bytes."""

    def of(*parts):
        content = parts[0] if isinstance(parts[0], bytes) else ("\n".join(parts) + "\n").encode()
        (tmp_path / "job.log").write_bytes(content)
        return explain_logs([str(tmp_path / "job.log")])

    return of
