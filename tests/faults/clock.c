/* Preloaded into the daemon, this offsets CLOCK_REALTIME by the seconds stored in $CLOCK_OFFSET_FILE.
   The system clock is not changed. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

int clock_gettime(clockid_t clock, struct timespec *now) {
    static int (*real_clock_gettime)(clockid_t, struct timespec *);
    static volatile int64_t *offset;
    if (!real_clock_gettime) {
        int fd = open(getenv("CLOCK_OFFSET_FILE"), O_RDONLY);
        offset = mmap(NULL, sizeof *offset, PROT_READ, MAP_SHARED, fd, 0);
        close(fd);
        real_clock_gettime = dlsym(RTLD_NEXT, "clock_gettime");
    }
    int status = real_clock_gettime(clock, now);
    if (clock == CLOCK_REALTIME) now->tv_sec += *offset;
    return status;
}
