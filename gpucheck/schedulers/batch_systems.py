"""The schedulers whose batch scripts are read."""

from gpucheck.schedulers.batch import Lsf, Pbs
from gpucheck.schedulers.slurm.batch import Sbatch

BATCH_SYSTEMS = (Sbatch(), Pbs(), Lsf())
