/* This program runs a small CUDA kernel through the driver API, for `make gpu-check`.
 *
 *   cuda-check enter ROOT [SOURCE TARGET]... -- COMMAND...
 *       Mounts each SOURCE at its TARGET, which must exist below ROOT, and runs COMMAND with ROOT as
 *       its root. It exits with 77 if it may not have a mount namespace.
 *   cuda-check run SEED
 *       Prints the number of devices, the first one's UUID, and what the kernel stored: for each
 *       thread, the square of its number plus SEED.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/statvfs.h>
#include <unistd.h>

enum { THREADS = 32, NO_NAMESPACE = 77, TIME_LIMIT_S = 120 };

/* The driver compiles this for any card from Maxwell on, which also tests its compiler's library. */
static const char PTX[] =
    ".version 4.0\n.target sm_50\n.address_size 64\n"
    ".visible .entry squares(.param .u64 results, .param .u32 seed) {\n"
    "    .reg .u32 thread, value;\n"
    "    .reg .u64 address;\n"
    "    mov.u32 thread, %tid.x;\n"
    "    ld.param.u32 value, [seed];\n"
    "    mad.lo.u32 value, thread, thread, value;\n"
    "    ld.param.u64 address, [results];\n"
    "    cvta.to.global.u64 address, address;\n"
    "    mad.wide.u32 address, thread, 4, address;\n"
    "    st.global.u32 [address], value;\n"
    "    ret;\n"
    "}\n";

static void fail(int status, const char *what, const char *cause) {
    fprintf(stderr, "%s: %s\n", what, cause);
    exit(status);
}

static int enter(const char *root, char **rest) {
    struct statvfs disk;
    if (unshare(CLONE_NEWNS) && unshare(CLONE_NEWUSER | CLONE_NEWNS)) fail(NO_NAMESPACE, "unshare", strerror(errno));
    if (mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL)) fail(NO_NAMESPACE, "mount", strerror(errno));
    /* As root, libcuda makes the device files that it misses. `nodev` keeps those from working. */
    if (mount(root, root, NULL, MS_BIND, NULL) || statvfs(root, &disk) ||
        mount(NULL, root, NULL, MS_BIND | MS_REMOUNT | MS_NODEV | (disk.f_flag & ST_NOSUID ? MS_NOSUID : 0), NULL) ||
        chdir(root)) {
        fail(1, root, strerror(errno));
    }
    for (; strcmp(*rest, "--"); rest += 2) {
        if (mount(rest[0], rest[1] + 1, NULL, MS_BIND | MS_REC, NULL)) fail(1, rest[0], strerror(errno));
    }
    if (!chroot(".")) execv(rest[1], rest + 1);
    fail(1, rest[1], strerror(errno));
    return 1;
}

/* Calls a function of libcuda, whose parameters have the types in the parentheses of `types`. */
#define CALL(name, types, ...)                         \
    do {                                               \
        int(*function) types = dlsym(cuda, #name);     \
        if (!function) fail(1, #name, dlerror());      \
        int error = function(__VA_ARGS__);             \
        if (error) {                                   \
            fprintf(stderr, #name " failed with CUDA error %d\n", error); \
            return 1;                                  \
        }                                              \
    } while (0)

static int run(unsigned seed) {
    int count, device;
    unsigned char uuid[16];
    unsigned results[THREADS] = {0};
    unsigned long long memory;
    void *context, *module, *kernel, *parameters[] = {&memory, &seed};
    void *cuda = dlopen("libcuda.so.1", RTLD_NOW);
    if (!cuda) fail(1, "dlopen", dlerror());
    CALL(cuInit, (unsigned), 0);
    CALL(cuDeviceGetCount, (int *), &count);
    CALL(cuDeviceGet, (int *, int), &device, 0);
    CALL(cuDeviceGetUuid_v2, (void *, int), uuid, device);
    CALL(cuDevicePrimaryCtxRetain, (void **, int), &context, device);
    CALL(cuCtxSetCurrent, (void *), context);
    CALL(cuModuleLoadData, (void **, const void *), &module, PTX);
    CALL(cuModuleGetFunction, (void **, void *, const char *), &kernel, module, "squares");
    CALL(cuMemAlloc_v2, (unsigned long long *, size_t), &memory, sizeof results);
    CALL(cuLaunchKernel,
         (void *, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, void *, void **, void **),
         kernel, 1, 1, 1, THREADS, 1, 1, 0, NULL, parameters, NULL);
    CALL(cuCtxSynchronize, (void));
    CALL(cuMemcpyDtoH_v2, (void *, unsigned long long, size_t), results, memory, sizeof results);
    printf("%d ", count);
    for (size_t n = 0; n < sizeof uuid; n++) printf("%02x", uuid[n]);
    for (int n = 0; n < THREADS; n++) printf(" %u", results[n]);
    return 0;
}

int main(int count, char **args) {
    alarm(TIME_LIMIT_S);
    if (count > 4 && !strcmp(args[1], "enter")) return enter(args[2], args + 3);
    return count == 3 && !strcmp(args[1], "run") ? run(strtoul(args[2], NULL, 10)) : 2;
}
