/* This file implements the calls about events. */
#include "script.h"

#include <fcntl.h>
#include <pthread.h>
#include <sys/inotify.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

struct nvmlEventSet_st {
    unsigned long long types[MAX_CARDS];
    long number;
    long offset; /* The position in `events` up to which this set has read. */
};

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

static void start_watching(void) {
    char *path;
    pthread_t thread;
    int fd = inotify_init1(IN_CLOEXEC);
    if (asprintf(&path, "%s/events", script_path) < 0 || inotify_add_watch(fd, path, IN_CLOSE_WRITE) < 0) abort();
    if (pthread_create(&thread, NULL, watch, (void *)(intptr_t)fd)) abort();
    free(path);
}

nvmlReturn_t nvmlDeviceGetSupportedEventTypes(nvmlDevice_t device, unsigned long long *types) {
    *types = nvmlEventTypeAll;
    ENTER(card_of(device));
    scan(card_of(device), "event_types", "%llu", types);
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlEventSetCreate(nvmlEventSet_t *set) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    struct stat events;
    ENTER(NO_CARD);
    pthread_once(&once, start_watching);
    if (fstatat(script_dir, "events", &events, 0) || !(*set = calloc(1, sizeof **set))) return NVML_ERROR_UNKNOWN;
    static _Atomic long sets;
    (*set)->number = sets++;
    (*set)->offset = events.st_size;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlEventSetFree(nvmlEventSet_t set) {
    free(set);
    return enter(__func__, NO_CARD);
}

nvmlReturn_t nvmlDeviceRegisterEvents(nvmlDevice_t device, unsigned long long types, nvmlEventSet_t set) {
    unsigned long long supported = nvmlEventTypeAll;
    ENTER(card_of(device));
    scan(card_of(device), "event_types", "%llu", &supported);
    if (types & ~supported) return NVML_ERROR_NOT_SUPPORTED;
    set->types[card_of(device)] |= types;
    return NVML_SUCCESS;
}

/* Returns the set's next event, the scripted error of one of its cards, or TIMEOUT. */
static nvmlReturn_t poll_set(nvmlEventSet_t set, nvmlEventData_t *event) {
    char line[LINE];
    unsigned card;
    nvmlReturn_t status = NVML_ERROR_TIMEOUT;
    if (set->number < setting("spoilt_sets", "", NO_CARD)) return NVML_ERROR_UNKNOWN;
    bool is_stray = setting("stray_events", "", NO_CARD) >= 0;
    FILE *events = fdopen(openat(script_dir, "events", O_RDONLY | O_CLOEXEC), "r");
    if (!events) return NVML_ERROR_UNKNOWN;
    fseek(events, set->offset, SEEK_SET);
    while (status != NVML_SUCCESS && fgets(line, sizeof line, events) && strchr(line, '\n')) {
        set->offset = ftell(events);
        int fields = sscanf(line, "%u %llu %llu %u %u", &card, &event->eventType, &event->eventData,
                            &event->gpuInstanceId, &event->computeInstanceId);
        if (fields == 5 && card < MAX_CARDS && (is_stray || (set->types[card] & event->eventType))) {
            event->device = handle_of(card, NO_SLICE);
            status = NVML_SUCCESS;
        }
    }
    fclose(events);
    for (card = 0; status == NVML_ERROR_TIMEOUT && card < MAX_CARDS; card++) {
        long error = set->types[card] ? setting("error", "nvmlEventSetWait_v2", card) : -1;
        if (error > 0) status = error;
    }
    return status;
}

nvmlReturn_t nvmlEventSetWait_v2(nvmlEventSet_t set, nvmlEventData_t *event, unsigned timeout_ms) {
    struct timespec end;
    nvmlReturn_t result;
    int expired = 0;
    ENTER(NO_CARD);
    clock_gettime(CLOCK_REALTIME, &end);
    long long nanoseconds = end.tv_nsec + timeout_ms * 1000000LL;
    end.tv_sec += nanoseconds / 1000000000;
    end.tv_nsec = nanoseconds % 1000000000;
    pthread_mutex_lock(&lock);
    while ((result = poll_set(set, event)) == NVML_ERROR_TIMEOUT && !expired) {
        unsigned long seen = generation;
        while (seen == generation && !expired) expired = pthread_cond_timedwait(&changed, &lock, &end);
    }
    pthread_mutex_unlock(&lock);
    return result;
}
