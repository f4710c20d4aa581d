/* This vendor's backend misbehaves on demand. It has the devices `a` and `b`, and does what the
 * files in the directory of its option `script` say. Macros turn it into libraries that cannot be
 * loaded, or into one that reports changes. */
#define _POSIX_C_SOURCE 200809L

#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <time.h>
#include <unistd.h>

#ifdef NO_CALL
#define devplug_v1_call another_name
#endif
#include "devplug.h"
#ifdef ABI
#undef DEVPLUG_ABI
#define DEVPLUG_ABI ABI
#endif

static const devplug_host *daemon_;
static int script = -1;
static int64_t number;

static bool is(const char *name) { return faccessat(script, name, F_OK, 0) == 0; }

static void nap(long ms) { nanosleep(&(struct timespec){0, ms * 1000000}, NULL); }

static void misbehave(const char *call, devplug_out *out) {
    char name[64];
    snprintf(name, sizeof name, "%s.crash", call);
    /* Rust's signal handler swallows the first signal. */
    if (is(name)) raise(SIGSEGV), raise(SIGSEGV);
    snprintf(name, sizeof name, "%s.hang", call);
    while (is(name)) nap(5);
    snprintf(name, sizeof name, "%s.fail", call);
    if (is(name)) devplug_fail(out, false, "no luck in %s", call);
}

static void describe(devplug_out *out) {
#ifdef UNDEFINED
    void vendor_missing(void);
    vendor_missing();
#endif
#ifdef HANGS
    pause();
#endif
#ifdef LATER
    devplug_put_field(out, DEVPLUG_DESCRIPTION_OPTIONS, "later", DEVPLUG_KIND_BOOLEAN, "");
#endif
#ifdef MISDESCRIBED
    devplug_put_field(out, DEVPLUG_DESCRIPTION_OPTIONS, "grace", DEVPLUG_KIND_BOOLEAN, "");
    devplug_begin(out, DEVPLUG_DESCRIPTION_DEFAULT_RESOURCES);
    devplug_put_text(out, DEVPLUG_DEFAULT_RESOURCE_NAME, "acme.com/{nothing}");
    devplug_end(out);
#endif
    devplug_put_field(out, DEVPLUG_DESCRIPTION_OPTIONS, "script", DEVPLUG_KIND_PATH, "");
    devplug_put_field(out, DEVPLUG_DESCRIPTION_OPTIONS, "number", DEVPLUG_KIND_INTEGER, "");
    devplug_put_field(out, DEVPLUG_DESCRIPTION_RESOURCE_OPTIONS, "tag", DEVPLUG_KIND_STRING, "");
    devplug_put_field(out, DEVPLUG_DESCRIPTION_ATTRIBUTES, "number", DEVPLUG_KIND_INTEGER, "");
    devplug_put_field(out, DEVPLUG_DESCRIPTION_ATTRIBUTES, "label", DEVPLUG_KIND_STRING, "");
    devplug_begin(out, DEVPLUG_DESCRIPTION_DEFAULT_RESOURCES);
    devplug_put_text(out, DEVPLUG_DEFAULT_RESOURCE_NAME, "acme.com/card");
    devplug_end(out);
}

static void *watch(void *unused) {
    for (;; nap(5)) {
        if (unlinkat(script, "wake", 0) != 0) continue;
        daemon_->warn("woken \xff", 7);
        daemon_->wake();
    }
    return unused;
}

static void start(const devplug_host *host, devplug_view setup, devplug_out *out) {
    char path[4096];
    devplug_view value;
    pthread_t watcher;
    daemon_ = host;
    if (devplug_find(setup, DEVPLUG_SETUP_OPTIONS, "script", &value) &&
        devplug_copy(devplug_get(value, DEVPLUG_VALUE_TEXT), path, sizeof path)) {
        script = open(path, O_DIRECTORY);
    }
    if (devplug_find(setup, DEVPLUG_SETUP_OPTIONS, "number", &value)) {
        number = devplug_get_integer(value);
    }
    if (is("no_driver")) devplug_fail(out, true, "no driver");
    pthread_create(&watcher, NULL, watch, NULL);
}

static void put_device(devplug_out *out, const char *id) {
    devplug_begin(out, DEVPLUG_SNAPSHOT_DEVICES);
    devplug_put_text(out, DEVPLUG_DEVICE_ID, id);
    devplug_put_number(out, DEVPLUG_DEVICE_HEALTH, DEVPLUG_HEALTH_HEALTHY);
    devplug_begin_entry(out, DEVPLUG_DEVICE_ATTRIBUTES, is("undeclared") ? "colour" : "number");
    if (is("mistyped")) devplug_put_text(out, DEVPLUG_VALUE_TEXT, "7");
    if (!is("mistyped")) devplug_put_integer(out, number);
    devplug_end_entry(out);
    devplug_begin_entry(out, DEVPLUG_DEVICE_ATTRIBUTES, "label");
    devplug_put_text(out, DEVPLUG_VALUE_TEXT,
                     is("bad_text") ? "é日😀\xff\xc0\xaf\xed\xa0\x80\xf4\x90\xe2\x82" : id);
    devplug_end_entry(out);
    devplug_end(out);
}

#ifdef CHANGES
/* Reports the requested devices, or makes the mistake that the script names. */
static void scan_changes(devplug_view request, devplug_out *out) {
    char id[64];
    close(openat(script, "changes.sent", O_WRONLY | O_CREAT, 0600));
    devplug_reply_with_changes(out);
    devplug_begin(out, DEVPLUG_CHANGES_SNAPSHOT);
    if (is("changes.reversed")) {
        put_device(out, "b");
        put_device(out, "a");
    } else if (!is("changes.empty")) {
        for (devplug_view item; devplug_next(&request, DEVPLUG_CHANGES_REQUEST_DEVICES, &item);) {
            if (devplug_copy(item, id, sizeof id)) put_device(out, id);
        }
    }
    /* No device before the new one shows where it belongs. */
    if (is("c")) put_device(out, "c");
    devplug_end(out);
    if (is("changes.no_b")) devplug_put_text(out, DEVPLUG_CHANGES_REMOVED, "b");
}
#endif

static void scan(devplug_view request, devplug_out *out) {
    char pid[32];
#ifdef CHANGES
    devplug_view changes;
    if (devplug_next(&request, DEVPLUG_SCAN_REQUEST_CHANGES, &changes)) {
        scan_changes(changes, out);
        return;
    }
#endif
    (void)request;
    snprintf(pid, sizeof pid, "pid-%d", getpid());
    put_device(out, "a");
    misbehave("scan", out);
    if (!is("no_b")) put_device(out, "b");
    if (is("c")) put_device(out, "c");
    if (is("unstable")) put_device(out, pid);
    if (is("invalid")) put_device(out, "c d");
    if (is("duplicate")) put_device(out, "a");
    if (is("slow")) nap(50);
    if (is("unbalanced")) devplug_begin(out, DEVPLUG_SNAPSHOT_DEVICES);
}

static void edits(devplug_view request, devplug_out *out) {
    char id[64];
    misbehave("edits", out);
    for (devplug_view item; devplug_next(&request, DEVPLUG_EDITS_REQUEST_DEVICES, &item);) {
        devplug_copy(item, id, sizeof id);
        devplug_begin_entry(out, DEVPLUG_RESOURCE_EDITS_DEVICES, id);
        devplug_begin(out, DEVPLUG_EDITS_NODES);
        devplug_put_text(out, DEVPLUG_NODE_HOST_PATH, is("no_node") ? "/dev/acme" : "/dev/null");
        devplug_end(out);
        devplug_end_entry(out);
    }
}

/* Logs the entry's `tag` and the devices in the file `prepared`. */
static void prepare(devplug_view request, devplug_out *out) {
    devplug_view item = {request.at, 0};
    int log = openat(script, "prepared", O_WRONLY | O_CREAT | O_APPEND, 0600);
    devplug_find(request, DEVPLUG_PREPARE_REQUEST_OPTIONS, "tag", &item);
    item = devplug_get(item, DEVPLUG_VALUE_TEXT);
    dprintf(log, "%.*s:", (int)item.length, item.at);
    while (devplug_next(&request, DEVPLUG_PREPARE_REQUEST_DEVICES, &item)) {
        dprintf(log, "%.*s", (int)item.length, item.at);
    }
    dprintf(log, ";");
    close(log);
    misbehave("prepare", out);
}

#ifdef DEVPLUG_EXPORT_WITH_LABELS
static void put_label(devplug_out *out, const char *key, const char *value) {
    devplug_begin(out, DEVPLUG_LABELS_LABELS);
    devplug_put_text(out, DEVPLUG_MAP_KEY, key);
    devplug_put_text(out, DEVPLUG_MAP_VALUE, value);
    devplug_end(out);
}

/* Gives the first entry's first device as a label, and two labels that the daemon must drop. */
static void labels(devplug_view request, devplug_out *out) {
    char id[64] = "";
    devplug_view entry = {request.at, 0}, device = entry;
    devplug_next(&request, DEVPLUG_LABELS_REQUEST_ENTRIES, &entry);
    devplug_next(&entry, DEVPLUG_CONFIG_ENTRY_DEVICES, &device);
    devplug_copy(device, id, sizeof id);
    put_label(out, "acme.com/first", id);
    put_label(out, "acme.com/text", "a\nb=c");
    put_label(out, "kubernetes.io/hostname", "other");
    misbehave("labels", out);
}
#endif

#ifdef LATER
static const devplug_backend faulty = {describe, start, scan, edits, 0 ? prepare : NULL};
#else
static const devplug_backend faulty = {describe, start, scan, edits, prepare};
#endif
#ifdef DEVPLUG_EXPORT_WITH_LABELS
DEVPLUG_EXPORT_WITH_LABELS(faulty, labels)
#else
DEVPLUG_EXPORT(faulty)
#endif
