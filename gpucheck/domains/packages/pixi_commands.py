"""Commands for a pixi project. They change its manifest, because `pixi run` undoes whatever that does not say."""

import re
from collections.abc import Sequence

from gpucheck.domains.facts import FrameworkFacts
from gpucheck.domains.packages.changes import Change, conda_name, is_for_conda, name_in
from gpucheck.domains.packages.conda_commands import assume_driver
from gpucheck.domains.packages.facts import Project
from gpucheck.wording import quote, quote_all


def _in_project(facts: FrameworkFacts, project: Project, action: str) -> str:
    return f"{quote(facts.target.installer.tools.get('pixi', 'pixi'))} {action} -m {quote(project.manifest)}"


def _platform(facts: FrameworkFacts) -> str:
    """Changes are made for this platform alone: the project's others may have no CUDA builds."""
    environment = facts.target.survey.environment.value
    assert environment
    return "linux-64" if environment.machine == "x86_64" else f"linux-{environment.machine}"


def _part_after(word: str, table: str) -> str | None:
    """In the header feature.gpu.target.linux-64.dependencies, "gpu" follows "feature"."""
    found = re.search(rf"\b{word}\.([^.]+)", table)
    return found[1] if found else None


def _feature(project: Project, change: Change) -> str | None:
    """The feature that declares these packages, unless it is the default one."""
    names = [change.follows or change.package, *map(name_in, change.requirements), *change.remove]
    tables = [table for name in (*names, *map(conda_name, names)) for table in project.declared.get(name, [])]
    features = [_part_after("feature", table) for table in tables]
    if project.environment in features:
        return project.environment
    return features[0] if features and project.environment != "default" else None


def _place(feature: str | None, platform: str | None) -> list[str]:
    words = ["--feature", feature] if feature else []
    return [*words, "--platform", platform] if platform else words


def _remove(facts: FrameworkFacts, project: Project, name: str, table: str) -> str:
    words = ["--pypi"] if table == "project" or "pypi-dependencies" in table else []
    words += [*_place(_part_after("feature", table), _part_after("target", table)), name]
    return f"{_in_project(facts, project, 'remove --frozen --no-install')} {quote_all(words)}"


def _removal(facts: FrameworkFacts, project: Project, change: Change, feature: str | None) -> list[str]:
    commands = []
    for name in change.remove:
        for table in project.declared.get(name, []):
            if _part_after("feature", table) in (None, feature):
                commands.append(_remove(facts, project, name, table))
    return commands


def _add_from_index(facts: FrameworkFacts, project: Project, change: Change, feature: str | None) -> list[str]:
    """`pixi add` cannot name an index, so each package's table is appended to the manifest."""
    parents = ["tool", "pixi"] if project.manifest.endswith("pyproject.toml") else []
    parents += ["feature", feature] if feature else []
    parent = ".".join([*parents, "target", _platform(facts), "pypi-dependencies"])
    commands, manifest = [], quote(project.manifest)
    for requirement in change.requirements:
        name = name_in(requirement)
        earlier = [table for table in project.declared.get(name, []) if table in (parent, f"{parent}.{name}")]
        commands += [_remove(facts, project, name, table) for table in earlier]
        header, version = f"[{parent}.{name}]", requirement.removeprefix(name) or "*"
        table = quote_all(["", header, f'version = "{version}"', f'index = "{change.index}"'])
        commands.append(f"grep -qF {quote(header)} {manifest} || printf '%s\\n' {table} >>{manifest}")
    return commands


def _edits(facts: FrameworkFacts, project: Project, change: Change) -> list[str]:
    feature = _feature(project, change)
    commands = _removal(facts, project, change, feature)
    add, place = _in_project(facts, project, "add --frozen --no-install"), _place(feature, _platform(facts))
    if is_for_conda(facts, change):
        if change.cuda:
            require = _in_project(facts, project, "workspace system-requirements add")
            commands.append(f"{require} {quote_all([*_place(feature, None), 'cuda', change.cuda])}")
        return [*commands, f"{add} {quote_all([*place, *(change.conda_specs or change.requirements)])}"]
    if change.index:
        return commands + _add_from_index(facts, project, change, feature)
    return [*commands, f"{add} {quote_all([*place, '--pypi', *change.requirements])}"]


def change_commands(facts: FrameworkFacts, project: Project, changes: Sequence[Change]) -> list[str]:
    """Edits first and resolves once, since one change may not resolve without the other."""
    commands = [command for change in changes for command in _edits(facts, project, change)]
    install = f"{_in_project(facts, project, 'install')} -e {quote(project.environment)}"
    return [*commands, assume_driver(facts, changes[0].cuda) + install]


def reinstall_command(facts: FrameworkFacts, project: Project, names: Sequence[str]) -> str:
    # pixi links files to its cache, so that is damaged too.
    fresh_cache = 'PIXI_CACHE_DIR="$(mktemp -d)" '
    words = quote_all(["-e", project.environment, *names])
    return f"{fresh_cache}{assume_driver(facts)}{_in_project(facts, project, 'reinstall')} {words}"


def add_tools_command(facts: FrameworkFacts, project: Project, names: Sequence[str]) -> str:
    feature = _feature(project, Change("torch", names))
    words = quote_all([*_place(feature, _platform(facts)), *names])
    return f"{assume_driver(facts)}{_in_project(facts, project, 'add')} {words}"
