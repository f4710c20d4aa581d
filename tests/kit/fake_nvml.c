/*
 * A fake libnvidia-ml.so.1. It answers each call from the files in `fake-nvml/` beside the library,
 * so a test can change the machine while the daemon runs.
 *
 *   driver_version
 *   gpuN/{uuid,name,memory,compute_capability,bus_id,minor,mig_mode}   absent: NOT_SUPPORTED
 *   xids     append "CARD XID" to send an event
 *   calls    gains a line for each call: the function, then the card or -1
 *
 * These work at the top, for all calls, and in gpuN/, for one card's. With the suffix `.FUNCTION`
 * they apply to that function alone.
 *
 *   latency_us   each call takes this long
 *   hang         calls block while it exists
 *   error        calls return this code
 *   signal       calls raise this signal
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <libgen.h>
#include <pthread.h>
#include <signal.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/inotify.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

enum { OK = 0, INVALID_ARGUMENT = 2, NOT_SUPPORTED = 3, TIMEOUT = 10, UNKNOWN = 999 };
enum { NO_CARD = -1, MAX_CARDS = 64, XID_EVENT = 8 };

/* A handle is the card's index plus one. */
typedef void *device_t;

typedef struct {
    char legacy_bus_id[16];
    unsigned domain, bus, device, device_id, subsystem_id;
    char bus_id[32];
} pci_info_t;

typedef struct {
    unsigned version;
    unsigned long long total, reserved, free, used;
} memory_t;

typedef struct {
    device_t device;
    unsigned long long type, data;
    unsigned gpu_instance, compute_instance;
} event_t;

typedef struct {
    uint64_t cards;
    long offset; /* how far this set has read `xids` */
} event_set_t;

static int dir = -1;
static pthread_once_t once = PTHREAD_ONCE_INIT;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
static unsigned long generation;

/* One inotify instance serves all waiters, because a user may have only 128. */
static void *watch(void *fd) {
    char buffer[4096];
    while (read((int)(intptr_t)fd, buffer, sizeof buffer) > 0) {
        pthread_mutex_lock(&lock);
        generation++;
        pthread_cond_broadcast(&changed);
        pthread_mutex_unlock(&lock);
    }
    return NULL;
}

static void start(void) {
    Dl_info self;
    char path[4096];
    pthread_t thread;
    if (!dladdr(&dir, &self)) abort();
    char *library = strdup(self.dli_fname);
    snprintf(path, sizeof path, "%s/fake-nvml", dirname(library));
    free(library);
    dir = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    int fd = inotify_init1(IN_CLOEXEC);
    if (inotify_add_watch(fd, strcat(path, "/xids"), IN_CLOSE_WRITE) < 0) abort();
    if (pthread_create(&thread, NULL, watch, (void *)(intptr_t)fd)) abort();
}

static int card_of(device_t device) { return (int)(intptr_t)device - 1; }
static device_t handle_of(int card) { return (device_t)(intptr_t)(card + 1); }

/* Reads the first line of a file at the top or of a card. */
static bool get(int card, const char *name, char *text, size_t size) {
    char path[256];
    if (card == NO_CARD) snprintf(path, sizeof path, "%s", name);
    else snprintf(path, sizeof path, "gpu%d/%s", card, name);
    int fd = openat(dir, path, O_RDONLY | O_CLOEXEC);
    if (fd < 0) return false;
    ssize_t length = read(fd, text, size - 1);
    close(fd);
    text[length > 0 ? length : 0] = '\0';
    text[strcspn(text, "\n")] = '\0';
    return true;
}

/* The narrowest setting that applies to a call, or -1. */
static long setting(const char *name, const char *function, int card) {
    char narrow[128], text[32];
    snprintf(narrow, sizeof narrow, "%s.%s", name, function);
    bool found = get(card, narrow, text, sizeof text) || get(card, name, text, sizeof text) ||
                 get(NO_CARD, narrow, text, sizeof text) || get(NO_CARD, name, text, sizeof text);
    return found ? atol(text) : -1;
}

/* Every call starts here. Returns its scripted error, or OK. */
static int enter(const char *function, int card) {
    pthread_once(&once, start);
    int log = openat(dir, "calls", O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0644);
    dprintf(log, "%s %d\n", function, card);
    close(log);
    long latency = setting("latency_us", function, card);
    if (latency > 0) usleep(latency);
    while (setting("hang", function, card) >= 0) usleep(2000);
    long signal_number = setting("signal", function, card);
    if (signal_number > 0) raise(signal_number);
    long error = setting("error", function, card);
    return error > 0 ? (int)error : OK;
}

/* A call that answers with one file. */
static int answer(const char *function, int card, const char *name, char *text, size_t size) {
    int status = enter(function, card);
    return status != OK ? status : get(card, name, text, size) ? OK : NOT_SUPPORTED;
}

static unsigned count_cards(void) {
    char uuid[96];
    unsigned count = 0;
    while (count < MAX_CARDS && get(count, "uuid", uuid, sizeof uuid)) count++;
    return count;
}

int nvmlInit_v2(void) { return enter(__func__, NO_CARD); }

int nvmlShutdown(void) { return enter(__func__, NO_CARD); }

int nvmlSystemGetDriverVersion(char *version, unsigned size) {
    return answer(__func__, NO_CARD, "driver_version", version, size);
}

int nvmlDeviceGetCount_v2(unsigned *count) {
    int status = enter(__func__, NO_CARD);
    *count = count_cards();
    return status;
}

int nvmlDeviceGetHandleByIndex_v2(unsigned index, device_t *device) {
    if (index >= count_cards()) return INVALID_ARGUMENT;
    *device = handle_of(index);
    return enter(__func__, index);
}

int nvmlDeviceGetUUID(device_t device, char *uuid, unsigned size) {
    return answer(__func__, card_of(device), "uuid", uuid, size);
}

int nvmlDeviceGetName(device_t device, char *name, unsigned size) {
    return answer(__func__, card_of(device), "name", name, size);
}

int nvmlDeviceGetMinorNumber(device_t device, unsigned *minor) {
    char text[32] = "";
    int status = answer(__func__, card_of(device), "minor", text, sizeof text);
    *minor = atoi(text);
    return status;
}

int nvmlDeviceGetMigMode(device_t device, unsigned *current, unsigned *pending) {
    char text[32] = "";
    int status = answer(__func__, card_of(device), "mig_mode", text, sizeof text);
    *current = *pending = atoi(text);
    return status;
}

int nvmlDeviceGetMemoryInfo_v2(device_t device, memory_t *memory) {
    char text[32] = "";
    int status = answer(__func__, card_of(device), "memory", text, sizeof text);
    memory->total = memory->free = strtoull(text, NULL, 10);
    return status;
}

int nvmlDeviceGetCudaComputeCapability(device_t device, int *major, int *minor) {
    char text[32];
    int status = answer(__func__, card_of(device), "compute_capability", text, sizeof text);
    return status != OK ? status : sscanf(text, "%d.%d", major, minor) == 2 ? OK : UNKNOWN;
}

int nvmlDeviceGetPciInfo_v3(device_t device, pci_info_t *pci) {
    int status = answer(__func__, card_of(device), "bus_id", pci->bus_id, sizeof pci->bus_id);
    if (status != OK) return status;
    return sscanf(pci->bus_id, "%x:%x:%x", &pci->domain, &pci->bus, &pci->device) == 3 ? OK : UNKNOWN;
}

int nvmlEventSetCreate(event_set_t **set) {
    struct stat xids;
    int status = enter(__func__, NO_CARD);
    if (status != OK) return status;
    if (fstatat(dir, "xids", &xids, 0) || !(*set = calloc(1, sizeof **set))) return UNKNOWN;
    (*set)->offset = xids.st_size;
    return OK;
}

int nvmlEventSetFree(event_set_t *set) {
    free(set);
    return enter(__func__, NO_CARD);
}

int nvmlDeviceRegisterEvents(device_t device, unsigned long long types, event_set_t *set) {
    int status = enter(__func__, card_of(device));
    if (status == OK && (types & XID_EVENT)) set->cards |= UINT64_C(1) << card_of(device);
    return status;
}

/* The set's next event, the scripted error of one of its cards, or TIMEOUT. */
static int poll_set(event_set_t *set, event_t *event) {
    char line[64];
    unsigned card;
    int status = TIMEOUT;
    FILE *xids = fdopen(openat(dir, "xids", O_RDONLY | O_CLOEXEC), "r");
    if (!xids) return UNKNOWN;
    fseek(xids, set->offset, SEEK_SET);
    while (status != OK && fgets(line, sizeof line, xids) && strchr(line, '\n')) {
        set->offset = ftell(xids);
        *event = (event_t){.type = XID_EVENT, .gpu_instance = ~0u, .compute_instance = ~0u};
        if (sscanf(line, "%u %llu", &card, &event->data) == 2 && card < MAX_CARDS && (set->cards >> card & 1)) {
            event->device = handle_of(card);
            status = OK;
        }
    }
    fclose(xids);
    for (card = 0; status == TIMEOUT && card < MAX_CARDS; card++) {
        long error = (set->cards >> card & 1) ? setting("error", "nvmlEventSetWait_v2", card) : -1;
        if (error > 0) status = (int)error;
    }
    return status;
}

int nvmlEventSetWait_v2(event_set_t *set, event_t *event, unsigned timeout_ms) {
    struct timespec end;
    int status = enter(__func__, NO_CARD), expired = 0;
    if (status != OK) return status;
    clock_gettime(CLOCK_REALTIME, &end);
    long long nanoseconds = end.tv_nsec + timeout_ms * 1000000LL;
    end.tv_sec += nanoseconds / 1000000000;
    end.tv_nsec = nanoseconds % 1000000000;
    pthread_mutex_lock(&lock);
    while ((status = poll_set(set, event)) == TIMEOUT && !expired) {
        unsigned long seen = generation;
        while (seen == generation && !expired) expired = pthread_cond_timedwait(&changed, &lock, &end);
    }
    pthread_mutex_unlock(&lock);
    return status;
}
