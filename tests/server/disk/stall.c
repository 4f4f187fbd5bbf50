/* A disk that hangs. Preloaded, it holds each read of a file under STALLED_FOLDER for as long as
 * STALLED_GATE exists, and adds a byte to that file for each read that it holds. */

#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

ssize_t pread64(int file, void *to, size_t size, off64_t from) {
    const char *gate = getenv("STALLED_GATE");
    char link[64], path[4096] = "";
    snprintf(link, sizeof link, "/proc/self/fd/%d", file);
    if (readlink(link, path, sizeof path - 1) > 0 && strstr(path, getenv("STALLED_FOLDER"))) {
        int marks = open(gate, O_WRONLY | O_APPEND);
        if (marks >= 0 && write(marks, ".", 1) == 1) close(marks);
        while (!access(gate, F_OK)) usleep(5000);
    }
    ssize_t (*real)(int, void *, size_t, off64_t) = dlsym(RTLD_NEXT, "pread64");
    return real(file, to, size, from);
}

ssize_t pread(int file, void *to, size_t size, off_t from) { return pread64(file, to, size, from); }
