/* Preloaded into Python, this kills the process just before the Nth call that changes or syncs a file. */

#define _GNU_SOURCE
#include <dlfcn.h>
#include <signal.h>
#include <sys/types.h>

long stop_at;        /* Set through ctypes. 0 is never. */
long calls;          /* How many have been made since it was last set to 0. */
char kinds[1 << 16]; /* For each call: w for a write, s for a sync, and c for any other change. */

#define COUNTED(kind, type, name, parameters, arguments)          \
    type name parameters {                                        \
        if (calls < (long)sizeof kinds - 1) kinds[calls] = kind;  \
        if (++calls == stop_at) raise(SIGKILL);                   \
        return ((type(*) parameters)dlsym(RTLD_NEXT, #name)) arguments; \
    }

COUNTED('w', ssize_t, write, (int fd, const void *data, size_t size), (fd, data, size))
COUNTED('w', ssize_t, pwrite, (int fd, const void *data, size_t size, off_t at), (fd, data, size, at))
COUNTED('w', ssize_t, pwrite64, (int fd, const void *data, size_t size, off64_t at), (fd, data, size, at))
COUNTED('s', int, fsync, (int fd), (fd))
COUNTED('s', int, fdatasync, (int fd), (fd))
COUNTED('c', int, ftruncate, (int fd, off_t size), (fd, size))
COUNTED('c', int, ftruncate64, (int fd, off64_t size), (fd, size))
COUNTED('c', int, rename, (const char *old, const char *new), (old, new))
COUNTED('c', int, unlink, (const char *path), (path))
