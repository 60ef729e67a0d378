"""Getting a compiler, Python's headers, a linkable libcuda or a cache folder without root."""

import posixpath
from collections.abc import Sequence

from gpucheck.domains.facts import JitFacts
from gpucheck.domains.libs.shadowing import prepend_to_path
from gpucheck.domains.packages import conda_commands, pixi_commands
from gpucheck.domains.packages.install import in_container, login_node_note
from gpucheck.domains.torch.wheels import pair
from gpucheck.engine.results import ENVIRONMENT, Remedy
from gpucheck.wording import quote

COMPILERS = ("gcc", "gxx")
CACHE_NAMES = {
    "TRITON_CACHE_DIR": "triton",
    "TORCHINDUCTOR_CACHE_DIR": "torchinductor",
    "TORCH_EXTENSIONS_DIR": "torch_extensions",
}


def get_compiler(facts: JitFacts, variables: Sequence[str], messages: str) -> Remedy:
    """`variables` are CC and CXX, for the compilers that do not work."""
    named = [name for name in variables if name in facts.job.variables and f"{name} is not set" not in messages]
    if named:
        fix = f"Set {' and '.join(named)} to the path of a working compiler, with no arguments, or use the one on PATH:"
        return Remedy(ENVIRONMENT, fix, [f"unset {' '.join(named)}"])
    if in_container(facts):
        return Remedy(ENVIRONMENT, "Add gcc and g++ to the image, or start from its -devel variant.")
    fix = "Load a compiler module (module avail gcc), or install one from conda-forge." + login_node_note(facts)
    installer = facts.target.installer
    if installer.pixi_project and installer.writable:
        return Remedy(ENVIRONMENT, fix, [pixi_commands.add_tools_command(facts, installer.pixi_project, COMPILERS)])
    # In an environment of their own, they change none of the job's packages.
    commands = [
        conda_commands.create_command(facts, "~/compilers", COMPILERS),
        'export PATH="$PATH:$HOME/compilers/bin"',
    ]
    return Remedy(ENVIRONMENT, fix + conda_commands.missing_conda_note(facts), commands)


def get_headers(facts: JitFacts) -> Remedy:
    environment = facts.target.survey.environment.value
    assert environment
    version = "{}.{}".format(*pair(environment.version))
    if in_container(facts):
        return Remedy(ENVIRONMENT, f"Add python{version}-dev (or python{version}-devel) to the image.")
    fix = (
        f"Use a Python that ships its headers (conda's, uv's or a module), ask staff for python{version}-dev, "
        f"or borrow the headers of another Python {version}."
    )
    fix += conda_commands.missing_conda_note(facts) + login_node_note(facts)
    commands = [
        conda_commands.create_command(facts, f"~/python{version}", [f"python={version}"]),
        prepend_to_path("CPATH", f'"$HOME"/python{version}/include/python{version}'),
    ]
    return Remedy(ENVIRONMENT, fix, commands)


def show_libcuda(facts: JitFacts) -> Remedy:
    """The linker may want libcuda.so, which a node or container often lacks, so a folder of links serves every case."""
    library, triton = facts.cuda.library.value, facts.jit.triton
    if not triton.search.ok and pair(triton.version.value or "") < (2, 2):
        return Remedy(ENVIRONMENT, "This Triton cannot be told where libcuda is. Upgrade to torch 2.2 or later.")
    if library is None or not posixpath.isabs(library.path):
        return Remedy(ENVIRONMENT, "Set TRITON_LIBCUDA_PATH to a folder that holds libcuda.so.1 and libcuda.so.")
    variable = "TRITON_LIBCUDA_PATH" if pair(triton.version.value or "") >= (2, 2) else "LIBRARY_PATH"
    commands = [
        "mkdir -p ~/.triton/libcuda",
        *(f"ln -sf {quote(library.path)} ~/.triton/libcuda/{name}" for name in ("libcuda.so", "libcuda.so.1")),
        f'export {variable}="$HOME/.triton/libcuda"',
    ]
    return Remedy(
        ENVIRONMENT, "Point Triton at the driver's library, and keep the export in your job script.", commands
    )


def move_caches(facts: JitFacts, variables: Sequence[str]) -> Remedy:
    local = facts.jit.local.folder.value
    if local is None:
        fix = f"Set {' and '.join(variables)} to a folder on the node's own disk, where programs may run."
        return Remedy(ENVIRONMENT, fix)
    commands = [f'export {variable}="{local}/{CACHE_NAMES[variable]}-$(id -u)"' for variable in variables]
    return Remedy(ENVIRONMENT, "In your job script, put it on each node's own storage.", commands)
