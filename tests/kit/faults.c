/* A test preloads this library into a daemon to make its disk and its system calls fail. The script
 * is the file that FAULTS_SCRIPT names, and each of its lines is a fault and a path:
 *
 *   full        No file below the path can get another block.
 *   read-only   Nothing below the path can be changed.
 *   hung        Opening anything below the path blocks until the line is gone.
 *   unreadable  Opening anything below the path fails.
 *   traced      Each fsync below the path is logged to the script's name with the suffix `.synced`.
 *   overlong    If the path exists, one recv removes it and reports more bytes than fit in the
 *               buffer, which makes the daemon panic.
 */
#define _GNU_SOURCE

#include <dirent.h>
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#define REAL(name) ((__typeof__(&name))dlsym(RTLD_NEXT, #name))

static char script[PATH_MAX];

/* Workers write no files, so they do not inherit this library. */
__attribute__((constructor)) static void start(void) {
    snprintf(script, sizeof script, "%s", getenv("FAULTS_SCRIPT"));
    unsetenv("LD_PRELOAD");
}

/* Returns whether the script applies `fault` to `path`. If `path` is null, any line of that fault
 * counts, provided that the line's own path can be removed. */
static bool has(const char *fault, const char *path) {
    char text[4096], *rest;
    int file = syscall(SYS_openat, AT_FDCWD, script, O_RDONLY | O_CLOEXEC);
    if (file < 0) return false;
    ssize_t length = read(file, text, sizeof text - 1);
    close(file);
    text[length < 0 ? 0 : length] = 0;
    for (char *line = strtok_r(text, "\n", &rest); line; line = strtok_r(NULL, "\n", &rest)) {
        const char *below = strchr(line, ' ') + 1;
        if (strncmp(line, fault, strlen(fault)) != 0) continue;
        if (path ? strncmp(path, below, strlen(below)) == 0 : REAL(unlink)(below) == 0) return true;
    }
    return false;
}

static bool fails(const char *fault, const char *path, int error) {
    if (!has(fault, path)) return false;
    errno = error;
    return true;
}

static const char *path_of(int file, char path[PATH_MAX]) {
    char link[32];
    snprintf(link, sizeof link, "/proc/self/fd/%d", file);
    ssize_t length = readlink(link, path, PATH_MAX - 1);
    path[length < 0 ? 0 : length] = 0;
    return path;
}

int open64(const char *path, int flags, ...) {
    va_list rest;
    va_start(rest, flags);
    int mode = flags & O_CREAT ? va_arg(rest, int) : 0;
    va_end(rest);
    while (has("hung", path)) usleep(20000);
    if (fails("unreadable", path, EIO)) return -1;
    if ((flags & O_ACCMODE) != O_RDONLY && fails("read-only", path, EROFS)) return -1;
    return REAL(open64)(path, flags, mode);
}

DIR *opendir(const char *path) {
    while (has("hung", path)) usleep(20000);
    return REAL(opendir)(path);
}

ssize_t write(int file, const void *bytes, size_t count) {
    char path[PATH_MAX];
    struct stat about;
    if (file > 2 && fstat(file, &about) == 0 && S_ISREG(about.st_mode)) {
        off_t room = (about.st_size + 4095) / 4096 * 4096 - lseek(file, 0, SEEK_CUR);
        if ((off_t)count > room && fails("full", path_of(file, path), ENOSPC)) return -1;
    }
    return syscall(SYS_write, file, bytes, count);
}

int unlink(const char *path) { return fails("read-only", path, EROFS) ? -1 : REAL(unlink)(path); }

int rename(const char *from, const char *to) {
    return fails("read-only", to, EROFS) ? -1 : REAL(rename)(from, to);
}

int symlink(const char *target, const char *path) {
    return fails("read-only", path, EROFS) ? -1 : REAL(symlink)(target, path);
}

int fsync(int file) {
    char path[PATH_MAX], log[PATH_MAX + 8];
    if (has("traced", path_of(file, path))) {
        snprintf(log, sizeof log, "%s.synced", script);
        FILE *synced = fopen(log, "ae");
        fprintf(synced, "%s\n", path);
        fclose(synced);
    }
    return REAL(fsync)(file);
}

ssize_t recv(int socket, void *bytes, size_t count, int flags) {
    ssize_t length = syscall(SYS_recvfrom, socket, bytes, count, flags, NULL, NULL);
    return length > 0 && has("overlong", NULL) ? SSIZE_MAX : length;
}
