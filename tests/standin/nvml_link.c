/* libnvidia-ml: the PCIe link. It idles at generation 1 unless this process has queued a large copy. Scenario words:
 *
 *   max_generation=3 max_width=16
 *   generation=3 width=16     under load
 */
#include <dlfcn.h>
#include <nvml.h>
#include <stdint.h>
#include <stdio.h>
#include <sys/stat.h>

#include "scenario.h"

#define READS(function, expression)                                       \
    nvmlReturn_t function(nvmlDevice_t device, unsigned *value) {         \
        int gpu = (intptr_t)device - 1;                                   \
        ENTER(#function, gpu);                                            \
        *value = expression;                                              \
        return NVML_SUCCESS;                                              \
    }

static bool loaded(void) {
    void *driver = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);
    bool (*queued)(void) = driver ? dlsym(driver, "standin_copy_is_queued") : NULL;
    return queued && queued();
}

__attribute__((weak)) nvmlReturn_t nvmlDeviceGetHandleByPciBusId(const char *id, nvmlDevice_t *device) {
    unsigned bus;
    if (sscanf(id, "%*x:%x:", &bus) != 1) return NVML_ERROR_INVALID_ARGUMENT;
    return nvmlDeviceGetHandleByIndex(bus - 0x3b, device);
}

READS(nvmlDeviceGetMaxPcieLinkGeneration, number("max_generation", gpu, 3))
READS(nvmlDeviceGetMaxPcieLinkWidth, number("max_width", gpu, 16))
READS(nvmlDeviceGetCurrPcieLinkGeneration, loaded() ? number("generation", gpu, 3) : 1)
READS(nvmlDeviceGetCurrPcieLinkWidth, number("width", gpu, 16))

/* Counters rise by pcie_replays=N and nvlink_recoveries=N for each byte of the trace, that is, as work is done. */
static unsigned long long counted(const char *key, int gpu) {
    struct stat trace = {0};
    long each = number(key, gpu, 0);
    stat(setting("trace", NO_GPU, ""), &trace);
    return 500 + each * trace.st_size;
}

READS(nvmlDeviceGetPcieReplayCounter, counted("pcie_replays", gpu))

nvmlReturn_t nvmlDeviceGetNvLinkErrorCounter(nvmlDevice_t device, unsigned link, nvmlNvLinkErrorCounter_t counter,
                                             unsigned long long *value) {
    int gpu = (intptr_t)device - 1;
    if (link >= number("nvlinks", gpu, 0)) return NVML_ERROR_NOT_SUPPORTED;
    *value = counted(counter == NVML_NVLINK_ERROR_DL_RECOVERY ? "nvlink_recoveries" : "nvlink_replays", gpu);
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetVbiosVersion(nvmlDevice_t device, char *version, unsigned length) {
    snprintf(version, length, "%s", setting("vbios", (intptr_t)device - 1, "90.04.96.00.01"));
    return NVML_SUCCESS;
}
