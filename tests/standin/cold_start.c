/* Without persistence mode the kernel driver starts the GPUs when its first client comes, and stops them when the
 * last has gone. The scenario word cold_ms=N is the time that such a start takes; each is traced as "cold_start". */
#include <fcntl.h>
#include <stdio.h>
#include <sys/file.h>
#include <unistd.h>

#include "scenario.h"

static int open_beside_trace(const char *suffix) {
    char path[600];
    snprintf(path, sizeof path, "%s.%s", setting("trace", NO_GPU, "/tmp/standin"), suffix);
    return open(path, O_CREAT | O_RDWR | O_CLOEXEC, 0666);
}

void open_driver(void) {
    long milliseconds = number("cold_ms", NO_GPU, 0);
    if (!milliseconds) return;
    int starting = open_beside_trace("starting"), clients = open_beside_trace("clients");
    flock(starting, LOCK_EX);
    if (!flock(clients, LOCK_EX | LOCK_NB)) {
        injected_fault("cold_start", NO_GPU);
        usleep(1000 * milliseconds);
    }
    flock(clients, LOCK_SH); /* until this process ends */
    close(starting);
}
