from gpucheck.schedulers.interface import Hint, Scheduler, Surroundings


class Lsf(Scheduler):
    name, title, job_variable = "lsf", "LSF", "LSB_JOBID"
    id_variables = (job_variable,)
    gpu_variable, grants_by_mask = "CUDA_VISIBLE_DEVICES_ORIG", True
    exclusion = "#BSUB -R \"select[hname!='{node}']\""
    gpu_request = Hint("Request them in the job script:", ['#BSUB -gpu "num={number}"'])

    def node_count(self, environment: Surroundings) -> int:
        return len(environment.variables.get("LSB_MCPU_HOSTS", "").split()[::2])  # each host, then its cores
