/* This is the example backend in C. It offers the PCI cards that are on a UIO driver, and resets
 * each between uses.
 *
 *   cc -shared -fPIC -I ../../crates/sdk/include uio.c -o libuio.so
 */
#define _POSIX_C_SOURCE 200809L

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

#include "devplug.h"

typedef struct {
    char address[32], uio_name[256];
} uio_card;

static int sysfs, dev;
/* These are the cards of the latest scan. */
static uio_card *cards;
static size_t count;

static void describe(devplug_out *out) {
    devplug_put_field(out, DEVPLUG_DESCRIPTION_ATTRIBUTES, "vendor", DEVPLUG_KIND_HEX_ID,
                      "The card's PCI vendor.");
    devplug_put_field(out, DEVPLUG_DESCRIPTION_ATTRIBUTES, "driver", DEVPLUG_KIND_STRING,
                      "The name that its driver gives it.");
    devplug_put_field(out, DEVPLUG_DESCRIPTION_RESOURCE_OPTIONS, "reset", DEVPLUG_KIND_BOOLEAN,
                      "`false` skips the reset.");
    devplug_begin(out, DEVPLUG_DESCRIPTION_DEFAULT_RESOURCES);
    devplug_put_text(out, DEVPLUG_DEFAULT_RESOURCE_NAME, "example.com/uio");
    devplug_end(out);
    devplug_begin(out, DEVPLUG_DESCRIPTION_TRIGGERS);
    devplug_put_text(out, DEVPLUG_TRIGGER_SUBSYSTEM, "uio");
    devplug_end(out);
}

static int open_root(devplug_view setup, int field, devplug_out *out) {
    char path[4096] = "";
    devplug_copy(devplug_get(setup, field), path, sizeof path);
    int dir = open(path, O_DIRECTORY | O_CLOEXEC);
    if (dir < 0) devplug_fail(out, false, "cannot open %s: %s", path, strerror(errno));
    return dir;
}

static void open_roots(const devplug_host *host, devplug_view setup, devplug_out *out) {
    (void)host;
    sysfs = open_root(setup, DEVPLUG_SETUP_SYSFS_ROOT, out);
    dev = open_root(setup, DEVPLUG_SETUP_DEV_ROOT, out);
}

/* Reads the first line of the attribute `name` of a UIO device. */
static bool read_line(const char *uio_name, const char *name, char line[256]) {
    char path[512];
    snprintf(path, sizeof path, "class/uio/%s/%s", uio_name, name);
    int file = openat(sysfs, path, O_RDONLY | O_CLOEXEC);
    if (file < 0) return false;
    ssize_t length = read(file, line, 255);
    close(file);
    line[length < 0 ? 0 : length] = 0;
    line[strcspn(line, "\n")] = 0;
    return length >= 0;
}

/* Adds a card to `cards`. It skips a device that is not a PCI card, or that is being removed. */
static void find_card(const char *uio_name) {
    char path[512], parent[4096] = "", vendor[256];
    snprintf(path, sizeof path, "class/uio/%s/device", uio_name);
    if (readlinkat(sysfs, path, parent, sizeof parent - 1) < 0) return;
    /* The address outlasts a reboot, and the 0 of uio0 does not. */
    const char *address = strrchr(parent, '/');
    if (!address || !strchr(address, ':') || !read_line(uio_name, "device/vendor", vendor)) return;
    if (!(cards = realloc(cards, (count + 1) * sizeof *cards))) abort();
    snprintf(cards[count].address, sizeof cards->address, "%.31s", address + 1);
    snprintf(cards[count++].uio_name, sizeof cards->uio_name, "%s", uio_name);
}

static int by_address(const void *a, const void *b) {
    return strcmp(((const uio_card *)a)->address, ((const uio_card *)b)->address);
}

static void put_card(devplug_out *out, const uio_card *card) {
    char line[300];
    devplug_begin(out, DEVPLUG_SNAPSHOT_DEVICES);
    devplug_put_text(out, DEVPLUG_DEVICE_ID, card->address);
    if (read_line(card->uio_name, "device/vendor", line)) {
        devplug_begin_entry(out, DEVPLUG_DEVICE_ATTRIBUTES, "vendor");
        devplug_put_number(out, DEVPLUG_VALUE_HEX_ID, strtoul(line, NULL, 16));
        devplug_end_entry(out);
    }
    if (read_line(card->uio_name, "name", line)) {
        devplug_begin_entry(out, DEVPLUG_DEVICE_ATTRIBUTES, "driver");
        devplug_put_text(out, DEVPLUG_VALUE_TEXT, line);
        devplug_end_entry(out);
    }
    if (read_line(card->uio_name, "device/numa_node", line) && line[0] != '-') {
        devplug_put_number(out, DEVPLUG_DEVICE_NUMA_NODE, strtoul(line, NULL, 10));
    }
    if (faccessat(dev, card->uio_name, F_OK, 0) == 0) {
        devplug_put_number(out, DEVPLUG_DEVICE_HEALTH, DEVPLUG_HEALTH_HEALTHY);
    } else {
        snprintf(line, sizeof line, "/dev/%s is missing", card->uio_name);
        devplug_put_text(out, DEVPLUG_DEVICE_HEALTH_REASON, line);
    }
    devplug_end(out);
}

static void scan(devplug_view request, devplug_out *out) {
    (void)request;
    count = 0;
    /* The class is missing until the first UIO driver loads. */
    DIR *class = fdopendir(openat(sysfs, "class/uio", O_DIRECTORY | O_CLOEXEC));
    if (!class) return;
    for (struct dirent *entry; (entry = readdir(class));) find_card(entry->d_name);
    closedir(class);
    if (count > 0) qsort(cards, count, sizeof *cards, by_address);
    for (size_t n = 0; n < count; n++) put_card(out, &cards[n]);
}

static void put_edits(devplug_out *out, const uio_card *card) {
    char path[300];
    snprintf(path, sizeof path, "/dev/%s", card->uio_name);
    devplug_begin_entry(out, DEVPLUG_RESOURCE_EDITS_DEVICES, card->address);
    devplug_begin(out, DEVPLUG_EDITS_NODES);
    devplug_put_text(out, DEVPLUG_NODE_HOST_PATH, path);
    /* The kernel may renumber the device file. With an alias, a container that restarts still gets
     * its own card. */
    devplug_put_text(out, DEVPLUG_NODE_ALIAS, card->address);
    devplug_end(out);
    devplug_begin(out, DEVPLUG_EDITS_ENV);
    devplug_put_text(out, DEVPLUG_VARIABLE_NAME, "UIO_CARDS");
    devplug_put_text(out, DEVPLUG_VARIABLE_VALUE, card->address);
    devplug_put_number(out, DEVPLUG_VARIABLE_MERGE, DEVPLUG_MERGE_JOIN);
    devplug_end(out);
    devplug_end_entry(out);
}

static void edits(devplug_view request, devplug_out *out) {
    for (devplug_view id; devplug_next(&request, DEVPLUG_EDITS_REQUEST_DEVICES, &id);) {
        for (size_t n = 0; n < count; n++) {
            if (devplug_equals(id, cards[n].address)) put_edits(out, &cards[n]);
        }
    }
}

static void reset(devplug_view request, devplug_out *out) {
    devplug_view option, id;
    if (devplug_find(request, DEVPLUG_PREPARE_REQUEST_OPTIONS, "reset", &option) &&
        !devplug_get_number(option, DEVPLUG_VALUE_BOOLEAN)) {
        return;
    }
    while (devplug_next(&request, DEVPLUG_PREPARE_REQUEST_DEVICES, &id)) {
        char address[64] = "", path[128];
        devplug_copy(id, address, sizeof address);
        snprintf(path, sizeof path, "bus/pci/devices/%s/reset", address);
        int file = openat(sysfs, path, O_WRONLY | O_CLOEXEC);
        if (file < 0 || write(file, "1", 1) != 1) {
            devplug_fail(out, false, "cannot reset %s: %s", address, strerror(errno));
        }
        if (file >= 0) close(file);
    }
}

static const devplug_backend uio = {describe, open_roots, scan, edits, reset};
DEVPLUG_EXPORT(uio)
