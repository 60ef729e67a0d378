"""After a framework has failed: matches its error against the log signatures, and examines its packages."""

from gpucheck.domains.packages.facts import Diagnosis, Examination, KnownError
from gpucheck.domains.python.facts import Package
from gpucheck.domains.session import Session
from gpucheck.wording import quote


def _known_error(error: str) -> KnownError | None:
    # Imported late, so that a healthy run never loads the signatures.
    from gpucheck.explain.diagnose import fill, recognise_error

    sighting = recognise_error(error)
    if sighting is None or sighting.signature.owner == "code":  # none of the user's code has run
        return None
    signature, values = sighting.signature, sighting.groups
    words = {name: quote(value) for name, value in values.items()}
    return KnownError(
        id=signature.id,
        is_cause=signature.role == "cause",
        summary=fill(signature.summary, values),
        fix=fill(signature.fix or "", values),
        commands=[fill(command, words) for command in signature.commands],
        install=signature.install,
    )


async def diagnose(session: Session, package: Package, error: str) -> Diagnosis:
    found = await session.in_target().call(
        Examination,
        "environment.examination:examine",
        folder=package.folder,
        distribution=package.distribution,
        error=error,
    )
    return Diagnosis(
        known=_known_error(error),
        dependencies=found.dependencies.value,
        cpu_lacks=found.cpu_lacks.value or [],
        damaged=found.damaged.value or [],
    )
