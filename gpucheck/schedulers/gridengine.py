from gpucheck.schedulers.interface import Hint, Scheduler, Variables


class GridEngine(Scheduler):
    name, title, job_variable = "gridengine", "Grid Engine", "SGE_JOB_SPOOL_DIR"
    gpu_variable = "(?i)SGE_HGR_gpu.*"  # each site names the resource itself
    gpu_request = Hint(
        "Request them with your site's GPU resource, often `-l gpu={number}`. This lists the candidates:",
        ["qconf -sc | grep -i gpu"],
    )

    def job_id(self, variables: Variables) -> str | None:
        """JOB_ID alone could be anybody's."""
        return variables.get("JOB_ID") if any(name.startswith("SGE_") for name in variables) else None
