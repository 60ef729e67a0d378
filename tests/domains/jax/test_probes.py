"""Real JAX. Over the stand-in driver it starts and compiles, but cannot compute."""

from pathlib import Path

import pytest

from tests import parts
from tests.domains.libs.test_probes import library

ONLY = ("--only", "jax,libs")
PRETEND = Path(__file__).parents[2] / "standin/pretend_gpu_jax"


@pytest.fixture
def jax(node):
    node.equip(1, "cuda=12090 large_allocation=segv").library_path.append(node.libraries / "cuda12")
    node.env["XLA_FLAGS"] = "--xla_gpu_autotune_level=0"  # timing kernels that do nothing takes long
    node.env.update(CUDA_ROOT=str(parts.nvidia_wheels() / "cuda_nvcc"), JAX_SKIP_CUDA_CONSTRAINTS_CHECK="1")
    return lambda *arguments, python=None, **options: node.check(
        "--python", python or parts.part("jax"), *arguments, **options
    )


def link_jax(environment, *left_out):
    for path in parts.site_packages(parts.part("jax")).iterdir():
        if not path.name.startswith(left_out):
            (parts.site_packages(environment) / path.name).symlink_to(path)


def test_real_arithmetic_on_each_gpu_from_one_import(node, jax):
    node.scenario += " gpus=2"
    env = {"PYTHONPATH": PRETEND, "PRETEND_JAX_LOG": node.folder / "imports"}
    run = jax("--only", "jax,libdevice,libs", env=env)
    assert (run.problems, run.statuses("jax.op"), run.statuses("libdevice.compile")) == ([], ["pass"] * 2, ["pass"])
    assert (node.folder / "imports").read_text() == "imported\n"

    run = jax(*ONLY, env={**env, "PRETEND_JAX_WRONG": run.report["gpus"][1]["id"]})
    assert (run.problems, run.statuses("jax.op")) == ([("jax.op", "fail", "site")], ["pass", "fail"])


def test_the_real_plugin_starts_without_preallocating_and_the_stand_ins_product_is_rejected(node, jax):
    run = jax(*ONLY, env={"XLA_PYTHON_CLIENT_PREALLOCATE": "true"})
    assert (run.statuses("jax.plugin"), run.statuses("jax.backend")) == (["pass"], ["pass"])
    assert run.problems == [("jax.op", "fail", "environment")]
    assert any(call.startswith("cuMemAlloc") for call in node.calls())
    assert not any(call.startswith("large_allocation") for call in node.calls())
    assert "JAX uses cudart" in run.text("libs.shadowing")


def test_silent_fallback_to_the_cpu_is_one_failure(node, jax):
    del node.env["JAX_SKIP_CUDA_CONSTRAINTS_CHECK"]
    node.library_path.pop()
    run = jax("--only", "jax,libs,libdevice")
    assert run.problems == [("jax.backend", "fail", "environment")]
    assert "Unable to load CUDA" in run.text("jax.backend")
    assert "'jax[cuda12]==0.10.2'" in run.text("jax.backend")


def test_fallback_that_a_toolkit_on_the_path_causes(node, environment, jax):
    """The stand-ins cannot pass the plugin's own version checks, so its start loads cuSPARSE in their place."""
    link_jax(environment, "jax_plugins")
    real = parts.site_packages(parts.part("jax")) / "jax_plugins/xla_cuda12/__init__.py"
    plugin = parts.site_packages(environment) / "jax_plugins/xla_cuda12/__init__.py"
    plugin.parent.mkdir(parents=True)
    plugin.write_text(
        f"import ctypes; __file__ = '{real}'; exec(open(__file__).read()); start = initialize\n"
        "def initialize(): ctypes.CDLL('libcusparse.so.12'); start()\n"
    )
    old = library(node.folder / "cuda/libcusparse.so.12", "extern int __nvJitLink_12_9; int *use = &__nvJitLink_12_9;")
    node.library_path.insert(0, old.parent)
    arguments = ("--only", "jax.backend,libs.shadowing")
    run = jax(*arguments, python=environment)
    assert run.problems == [("libs.shadowing", "fail", "environment")]
    assert "JAX cannot find the GPU" in run.text("libs.shadowing")
    assert "undefined symbol: __nvJitLink_12_9" in run.text("libs.shadowing")
    cured = jax(*arguments, python=environment, before=run.one("libs.shadowing")["commands"])
    assert (cured.problems, cured.statuses("jax.backend")) == ([], ["pass"])


def test_cpu_only_jax(environment, jax):
    link_jax(environment, "jax_cuda", "jax_plugins")
    run = jax(*ONLY, python=environment)
    assert run.problems == [("jax.plugin", "fail", "environment")]
    assert run.one("jax.plugin")["commands"] == [f"{environment}/bin/python -m pip install 'jax[cuda12]==0.10.2'"]


def test_plugin_of_another_release(environment, jax):
    link_jax(environment, "jax_cuda12_plugin-")
    (parts.site_packages(environment) / "jax_cuda12_plugin-0.9.0.dist-info").mkdir()
    run = jax(*ONLY, python=environment)
    assert run.problems == [("jax.plugin", "fail", "environment")]
    assert "jax-cuda12-plugin is 0.9.0, and jaxlib is 0.10.2" in run.text("jax.plugin")


def test_variable_that_keeps_it_on_the_cpu(jax):
    env = {"JAX_PLATFORMS": "cpu", "PYTHONPATH": PRETEND}
    run = jax(*ONLY, env=env)
    assert run.problems == [("jax.plugin", "fail", "environment")]
    assert jax(*ONLY, env=env, before=run.one("jax.plugin")["commands"]).problems == []
