"""How the job's environment was made, which decides the command that changes it."""

from msgspec import Struct

from gpucheck.facts.step import NOT_RUN, Step, Task


class Project(Struct, omit_defaults=True):
    """A manifest from which uv or pixi makes the environment, undoing any change that the manifest lacks."""

    manifest: str
    environment: str = "default"  # pixi's name for it
    declared: dict[str, list[str]] = {}  # package: the headers of the tables that name it


class Installer(Struct, omit_defaults=True):
    writable: bool = False  # the environment's own site-packages
    externally_managed: bool = False  # the system's Python, which pip refuses to change
    python_path: list[str] = []  # the folders of PYTHONPATH, which come before any that pip installs into
    has_pip: bool = True
    pip_wheel: str | None = None  # Python's bundled pip, which runs without being installed
    made_by_uv: bool = False
    tools: dict[str, str] = {}  # conda, mamba, micromamba, uv or pixi: its name if it is on PATH, or else its path
    uv_project: Project | None = None
    pixi_project: Project | None = None
    no_index: bool = False  # in pip's configuration
    find_links: list[str] = []  # its local folders
    site_label: str | None = None  # that several installed wheels share, as in 2.5.1+computecanada
    # The versions of the packages that a fix may name:
    wheels: dict[str, str] = {}
    conda_packages: dict[str, str] = {}


class InstallerSurvey(Task):
    installer: Step[Installer] = NOT_RUN
