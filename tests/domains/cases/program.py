from tests.domains.steps import ok

CODE = "sources.each.0.code.value"
HEALTHY = {
    "programs": [{"kind": "file", "name": "train.py"}],
    "sources": {"each": [{"code": ok({"imports": []})}]},
}
FIRES = {}
