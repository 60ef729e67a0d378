/* libnvidia-ml. Like the real one, it ignores CUDA_VISIBLE_DEVICES. */
#include <nvml.h>
#include <stdint.h>
#include <stdio.h>

#include "scenario.h"

#define ON_DEVICE(function)             \
    int gpu = (intptr_t)device - 1; \
    ENTER(function, gpu)

nvmlReturn_t nvmlInitWithFlags(unsigned flags) { return injected_fault("nvmlInit", NO_GPU); }
nvmlReturn_t nvmlInit(void) { return nvmlInitWithFlags(0); }
nvmlReturn_t nvmlShutdown(void) { return NVML_SUCCESS; }
const char *nvmlErrorString(nvmlReturn_t result) { return "stand-in error"; }

nvmlReturn_t nvmlSystemGetDriverVersion(char *version, unsigned length) {
    snprintf(version, length, "%s", setting("driver", NO_GPU, "535.161.08"));
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetCount(unsigned *count) {
    *count = number("gpus", NO_GPU, 1);
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetHandleByIndex(unsigned index, nvmlDevice_t *device) {
    ENTER("nvmlDeviceGetHandleByIndex", index);
    *device = (nvmlDevice_t)(intptr_t)(index + 1);
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetName(nvmlDevice_t device, char *name, unsigned length) {
    ON_DEVICE("nvmlDeviceGetName");
    gpu_name(gpu, name, length);
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetUUID(nvmlDevice_t device, char *uuid, unsigned length) {
    ON_DEVICE("nvmlDeviceGetUUID");
    gpu_uuid(gpu, false, uuid);
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetSerial(nvmlDevice_t device, char *serial, unsigned length) {
    ON_DEVICE("nvmlDeviceGetSerial");
    snprintf(serial, length, "15637200100%02d", gpu);
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetMemoryInfo(nvmlDevice_t device, nvmlMemory_t *memory) {
    ON_DEVICE("nvmlDeviceGetMemoryInfo");
    memory->total = number("total_mib", gpu, 15360) * MIB;
    memory->used = number("used_mib", gpu, 0) * MIB;
    memory->free = memory->total - memory->used;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetMigMode(nvmlDevice_t device, unsigned *now, unsigned *pending) {
    ON_DEVICE("nvmlDeviceGetMigMode");
    if (!number("mig", gpu, 0)) return NVML_ERROR_NOT_SUPPORTED;
    *now = *pending = NVML_DEVICE_MIG_ENABLE;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetComputeRunningProcesses(nvmlDevice_t device, unsigned *count, nvmlProcessInfo_t *processes) {
    ON_DEVICE("nvmlDeviceGetComputeRunningProcesses");
    unsigned room = *count, holder = number("holder", gpu, 0);
    *count = holder ? 1 : 0;
    if (room < *count) return NVML_ERROR_INSUFFICIENT_SIZE;
    if (holder) *processes = (nvmlProcessInfo_t){.pid = holder, .usedGpuMemory = number("used_mib", gpu, 0) * MIB};
    return NVML_SUCCESS;
}
