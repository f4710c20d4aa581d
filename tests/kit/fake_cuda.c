/* This library is a fake libcuda that can run only the kernel of cuda_check.c. Like the real one, it
 * needs the control device files, and the compiler's library by name.
 *
 * Its devices are the device files that contain a UUID, with MIG devices hiding their cards. If a
 * word follows the UUID, `busy` makes the device refuse a context, and `wrong` spoils its results. */
#include <dlfcn.h>
#include <glob.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { BUSY = 46, NO_DEVICE = 100, NOT_FOUND = 500, NO_COMPILER = 221, UNKNOWN = 999 };

static char uuid[64], fault[16];
static int devices;

static void find(const char *pattern) {
    glob_t files;
    if (devices || glob(pattern, 0, NULL, &files)) return;
    for (size_t n = 0; n < files.gl_pathc; n++) {
        FILE *file = fopen(files.gl_pathv[n], "r");
        devices += fscanf(file, "%*3s-%63s %15s", uuid, fault) > 0;
        fclose(file);
    }
    globfree(&files);
}

int cuInit(unsigned flags) {
    if (flags || access("/dev/nvidiactl", F_OK) || access("/dev/nvidia-uvm", F_OK)) return UNKNOWN;
    find("/dev/nvidia-caps/*");
    find("/dev/nvidia[0-9]*");
    return devices ? 0 : NO_DEVICE;
}

int cuDeviceGetCount(int *count) { return !(*count = devices); }

int cuDeviceGet(int *device, int ordinal) { return *device = ordinal; }

int cuDeviceGetUuid_v2(unsigned char *bytes, int device) {
    for (const char *at = uuid; *at; at += *at == '-' ? 1 : 2) {
        if (*at != '-') sscanf(at, "%2hhx", bytes++);
    }
    return device;
}

int cuDevicePrimaryCtxRetain(void **context, int device) {
    *context = uuid;
    return strcmp(fault, "busy") ? device : BUSY;
}

int cuCtxSetCurrent(void *context) { return context == uuid ? 0 : UNKNOWN; }

int cuModuleLoadData(const char **module, const char *text) {
    *module = text;
    return dlopen("libnvidia-ptxjitcompiler.so.1", RTLD_NOW) ? 0 : NO_COMPILER;
}

int cuModuleGetFunction(const char **kernel, const char *module, const char *name) {
    return (*kernel = strstr(module, name)) ? 0 : NOT_FOUND;
}

int cuMemAlloc_v2(unsigned long long *memory, size_t size) { return !(*memory = (uintptr_t)malloc(size)); }

int cuLaunchKernel(void *kernel, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned x, unsigned y,
                   unsigned z, unsigned shared, void *stream, void **parameters, void **extra) {
    if (!kernel || grid_x * grid_y * grid_z * y * z != 1 || shared || stream || extra) return UNKNOWN;
    unsigned *results = *(unsigned **)parameters[0], seed = *(unsigned *)parameters[1];
    for (unsigned n = 0; n < x; n++) results[n] = n * n + seed + (n == 7 && !strcmp(fault, "wrong"));
    return 0;
}

int cuCtxSynchronize(void) { return 0; }

int cuMemcpyDtoH_v2(void *target, unsigned long long memory, size_t size) {
    memcpy(target, (void *)(uintptr_t)memory, size);
    return 0;
}
