"""Variables that people set to hunt a bug and then forget: the values that turn each on, and what that costs."""

ON = r"(?i)0*[1-9].*|true|yes|on"

DEBUG_VARIABLES = {
    "CUDA_LAUNCH_BLOCKING": ("1", "waits for every kernel, and can deadlock NCCL"),
    "CUDA_DEVICE_WAITS_ON_EXCEPTION": ("1", "waits for a debugger after a GPU error, until the job's time is up"),
    "CUDA_FORCE_PTX_JIT": ("1", "compiles every kernel anew, and fails for those that have no PTX"),
    "CUBLAS_LOGINFO_DBG": ("1", "logs every cuBLAS call"),
    "CUDNN_LOGINFO_DBG": ("1", "logs every cuDNN call"),
    "CUDNN_LOGLEVEL_DBG": ("3", "logs every cuDNN call"),
    "NCCL_DEBUG": ("(?i)trace", "logs NCCL's calls"),
    "PYTORCH_NO_CUDA_MEMORY_CACHING": (ON, "asks the driver for every tensor's memory"),
    "TORCH_CUDA_SANITIZER": (".+", "checks every torch operation for races"),
    "TORCH_DISTRIBUTED_DEBUG": ("(?i)detail", "synchronises the ranks before every collective"),
    "TRITON_INTERPRET": (ON, "runs Triton's kernels on the CPU"),
    "JAX_DISABLE_JIT": (ON, "runs JAX without compiling"),
    "JAX_DEBUG_NANS": (ON, "copies every JAX result to the host"),
    "NUMBA_ENABLE_CUDASIM": ("1", "runs Numba's kernels on the CPU"),
    "HIP_LAUNCH_BLOCKING": ("1", "waits for every kernel"),
    "AMD_SERIALIZE_KERNEL": ("[123]", "waits for every kernel"),
}
