"""Whether Triton is installed. Every run asks, so this imports as little as it can."""

from ..environment.survey import package_folder
from ..runtime.steps import step


def find_triton() -> None:
    step("folder", lambda: package_folder("triton"))
