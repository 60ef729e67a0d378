from gpucheck.schedulers.interface import Hint, Scheduler


class Flux(Scheduler):
    name, title, job_variable = "flux", "Flux", "FLUX_JOB_ID"
    id_variables = (job_variable, "FLUX_ENCLOSING_ID")  # a batch script has only the second
    grants_by_mask = True
    gpu_request = Hint("Add --gpus-per-task={number} to flux run, or --gpus-per-slot={number} to flux batch.")
