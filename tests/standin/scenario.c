#include "scenario.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static const char *find(const char *key) {
    static __thread char value[512];
    const char *word = getenv("STANDIN"), *found = NULL;
    size_t length = strlen(key);
    while (word && *word) {
        if (!strncmp(word, key, length) && word[length] == '=') found = word + length + 1;
        word += strcspn(word, " ");
        word += strspn(word, " ");
    }
    if (!found) return NULL;
    snprintf(value, sizeof value, "%.*s", (int)strcspn(found, " "), found);
    return value;
}

const char *setting(const char *key, int gpu, const char *fallback) {
    char on_gpu[128];
    snprintf(on_gpu, sizeof on_gpu, "gpu%d.%s", gpu, key);
    const char *value = find(on_gpu);
    if (!value) value = find(key);
    return value ? value : fallback;
}

long number(const char *key, int gpu, long fallback) {
    const char *value = setting(key, gpu, NULL);
    return value ? atol(value) : fallback;
}

bool corrupts(const char *function, int gpu) { return !strcmp(setting(function, gpu, ""), "wrong"); }

int injected_fault(const char *function, int gpu) {
    const char *path = setting("trace", NO_GPU, NULL);
    FILE *trace = path ? fopen(path, "a") : NULL;
    if (trace) {
        fprintf(trace, "%s %d\n", function, gpu);
        fclose(trace);
    }
    char fault[32]; /* a copy, since the next look-up overwrites what `setting` returns */
    snprintf(fault, sizeof fault, "%s", setting(function, gpu, "0"));
    if (!strcmp(fault, "segv")) raise(SIGSEGV);
    if (!strcmp(fault, "slow")) usleep(1000 * number("slow_ms", gpu, 8000));
    while (!strcmp(fault, "hang")) pause();
    return atoi(fault);
}

void gpu_name(int gpu, char *name, int length) {
    snprintf(name, length, "%s", setting("name", gpu, "Tesla_T4"));
    for (char *gap; (gap = strchr(name, '_'));) *gap = ' ';
}

void gpu_uuid(int gpu, bool of_mig_instance, char text[48]) {
    snprintf(text, 48, "%s-%06x%02x-1111-2222-3333-444444444444", of_mig_instance ? "MIG" : "GPU",
             of_mig_instance ? 0x316000 : 0x5e1c00, gpu & 0xff);
}
