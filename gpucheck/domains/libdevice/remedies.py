"""Commands that give XLA a usable libdevice and ptxas, without root."""

import posixpath
import re

from gpucheck.domains.driver.remedies import too_new_for_driver
from gpucheck.domains.facts import FrameworkFacts
from gpucheck.domains.libdevice.facts import Search, ToolkitCopy, XlaCompile
from gpucheck.domains.packages.install import login_node_note, missing_pip_note
from gpucheck.domains.packages.pip_commands import pip
from gpucheck.domains.torch.wheels import pair
from gpucheck.engine.results import ENVIRONMENT, Remedy
from gpucheck.wording import quote

FLAG = "--xla_gpu_cuda_data_dir"
FLAG_SETTING = re.compile(FLAG + r"""(=("[^"]*"|'[^']*'|\S*))?""")
INSIDE_ROOT = "nvvm/libdevice/libdevice.10.bc"
BLAMES_TOOLKIT = re.compile(r"libdevice|bitcode|IR file|ptxas|PTX compilation|Unsupported \.version", re.IGNORECASE)
OWN_ROOT = '"$HOME"/.local/share/xla-cuda'


def toolkit_error(task: XlaCompile) -> list[str]:
    """The line in which a failed compile blames libdevice or ptxas, if it does."""
    lines = task.compile.message.splitlines() + (task.log[::-1] if task.compile.state == "crashed" else [])
    return [line.strip()[:400] for line in lines if task.compile.broke and BLAMES_TOOLKIT.search(line)][:1]


def point_at(facts: FrameworkFacts, search: Search, root: str | None, own_subfolder: str = "") -> str:
    """Without `root`, the user's own folder. Keeps the other XLA_FLAGS."""
    if "CUDA_ROOT" in search.obeys:
        return f"export CUDA_ROOT={quote(root) if root else OWN_ROOT + own_subfolder}"
    others = FLAG_SETTING.sub("", facts.job.variables.get("XLA_FLAGS", "")).strip()
    setting = f"{others} {FLAG}=".lstrip()
    if root is None:
        return f"export XLA_FLAGS={quote(setting)}{OWN_ROOT}{own_subfolder}"
    # XLA splits the variable at spaces itself, and has its own quoting.
    return "export XLA_FLAGS=" + quote(setting + (f'"{root}"' if " " in root else root))


def suits(facts: FrameworkFacts, search: Search, copy: ToolkitCopy) -> bool:
    """A ptxas of another major version makes code that this build or driver may not load."""
    package, version = facts.package(search.framework), pair(copy.ptxas_version or "")
    refused = any(place.path == copy.ptxas and place.state != "ok" for place in search.ptxas)
    return bool(copy.ptxas and not refused and (not package or package.cuda_major in (None, version[0])))


def laid_out_right(copy: ToolkitCopy) -> bool:
    return copy.libdevice == posixpath.join(copy.root, INSIDE_ROOT)


def wants_ptxas(search: Search) -> bool:
    """It has none, or would lose it when its first root changes."""
    last = search.ptxas[-1]
    return search.needs_ptxas and (last.state != "ok" or last.why == search.libdevice[0].why)


def supply(facts: FrameworkFacts, search: Search, need_ptxas: bool = False) -> Remedy:
    copies = facts.xla.copies.value or []
    with_libdevice = [copy for copy in copies if copy.libdevice]
    with_ptxas = [copy for copy in copies if suits(facts, search, copy)]
    if not with_libdevice or (need_ptxas and not with_ptxas):
        return download(facts, search)
    source = max(with_libdevice, key=lambda copy: (laid_out_right(copy), copy in with_ptxas))
    assert source.libdevice
    # Where a ptxas is wanted and lies elsewhere, one root of links supplies both.
    usable_whole = laid_out_right(source) and not too_new_for_driver(facts, pair(source.ptxas_version or "")[0])
    if usable_whole and (source in with_ptxas or not with_ptxas or not wants_ptxas(search)):
        return Remedy(
            ENVIRONMENT,
            f"{source.root} has a usable copy. Add to your job script:",
            [point_at(facts, search, source.root)],
        )
    commands = [
        f"mkdir -p {OWN_ROOT}/nvvm/libdevice {OWN_ROOT}/bin",
        f"ln -sf {quote(source.libdevice)} {OWN_ROOT}/{INSIDE_ROOT}",
    ]
    commands += [f"ln -sf {quote(copy.ptxas)} {OWN_ROOT}/bin/ptxas" for copy in with_ptxas[:1] if copy.ptxas]
    fix = "A usable copy exists, but not where XLA wants it. Link it once, and add the last line to your job script:"
    return Remedy(ENVIRONMENT, fix, [*commands, point_at(facts, search, None)])


def nvcc_wheel(facts: FrameworkFacts, search: Search) -> tuple[str, str]:
    """Its name, and its folder."""
    package = facts.package(search.framework)
    major = (package and package.cuda_major) or 12
    return ("nvidia-cuda-nvcc", "cu13") if major >= 13 else (f"nvidia-cuda-nvcc-cu{max(major, 11)}", "cuda_nvcc")


def download(facts: FrameworkFacts, search: Search) -> Remedy:
    wheel, folder = nvcc_wheel(facts, search)
    # --target works whether or not the environment is writable, and changes none of its packages.
    install = f"{pip(facts, 'install')} --upgrade --target {OWN_ROOT} {wheel}"
    fix = "No usable copy was found. Fetch NVIDIA's once, and add the last line to your job script."
    if facts.target.installer.no_index:
        fix += " If the site's wheelhouse lacks it, load a CUDA module and run gpucheck again."
    fix += missing_pip_note(facts) + login_node_note(facts)
    return Remedy(ENVIRONMENT, fix, [install, point_at(facts, search, None, f"/nvidia/{folder}")])


def newer_ptxas(facts: FrameworkFacts, search: Search) -> Remedy:
    """One that was found on PATH is displaced there: some releases look there first, or ignore XLA_FLAGS."""
    used = search.ptxas[-1]
    copies = [copy for copy in facts.xla.copies.value or [] if suits(facts, search, copy)]
    best = max(copies, key=lambda copy: pair(copy.ptxas_version or ""), default=None)
    if best and pair(best.ptxas_version or "") > pair(used.version or "") and used.why == "PATH":
        fix = f"{best.root} has ptxas {best.ptxas_version}. Add to your job script:"
        return Remedy(ENVIRONMENT, fix, [f'export PATH={quote(best.root + "/bin")}:"$PATH"'])
    fetch = download(facts, search)
    first_on_path = [f'export PATH={OWN_ROOT}/nvidia/{nvcc_wheel(facts, search)[1]}/bin:"$PATH"'] * (used.why == "PATH")
    fix = "Fetch NVIDIA's once, and add the export to your job script." + login_node_note(facts)
    return Remedy(ENVIRONMENT, fix, [*fetch.commands, *first_on_path])
