/* This header has all that a devplugd backend in C or C++ needs. It depends only on libc.
 * SPDX-License-Identifier: Apache-2.0
 *
 * Fill a `devplug_backend`, name it in DEVPLUG_EXPORT, and build with `cc -shared -fPIC`. Requests
 * and replies are the messages of proto/backend.proto, which the functions below read and write.
 * A process has one backend and calls it from one thread, so its state can be static.
 */
#ifndef DEVPLUG_H
#define DEVPLUG_H

#include <stdarg.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#ifdef __cplusplus
extern "C" {
#endif

/* --- The ABI --- */

/* A daemon loads a library of the same major version and no higher minor one. */
#define DEVPLUG_ABI ((uint32_t)1 << 16 | 4)

/* The daemon's callbacks stay valid as long as the process. Later minor versions append to this
 * struct. */
typedef struct {
    uint32_t abi;                                       /* The daemon's ABI version. */
    void (*reply)(const uint8_t *bytes, size_t length); /* Copies the reply to the current call. */
    void (*wake)(void);                                 /* Asks for a scan, from any thread. */
    void (*warn)(const char *text, size_t length);      /* Logs a warning, from any thread. */
} devplug_host;

/* A library exports these two functions. DEVPLUG_EXPORT defines both. */
__attribute__((visibility("default"))) uint32_t devplug_abi(void);
__attribute__((visibility("default"))) void devplug_v1_call(const devplug_host *host,
                                                            const uint8_t *request, size_t length);

/* --- The protocol's numbers: DEVPLUG_<MESSAGE>_<FIELD> and DEVPLUG_<ENUM>_<VALUE> --- */

enum {
    DEVPLUG_REQUEST_OPEN = 1, DEVPLUG_REQUEST_SCAN = 2, DEVPLUG_REQUEST_EDITS = 3,
    DEVPLUG_REQUEST_DESCRIBE = 4, DEVPLUG_REQUEST_PREPARE = 5, DEVPLUG_REQUEST_LABELS = 6,
    DEVPLUG_REPLY_FAILURE = 1, DEVPLUG_REPLY_WAKE = 2, DEVPLUG_REPLY_OPENED = 3,
    DEVPLUG_REPLY_SNAPSHOT = 4, DEVPLUG_REPLY_EDITS = 5, DEVPLUG_REPLY_DESCRIPTION = 6,
    DEVPLUG_REPLY_PREPARED = 7, DEVPLUG_REPLY_LABELS = 8, DEVPLUG_REPLY_CHANGES = 9,
    DEVPLUG_FAILURE_REASON = 1, DEVPLUG_FAILURE_WAITING = 2,
    DEVPLUG_VALUE_LIST_ITEMS = 1,
    DEVPLUG_VALUE_TABLE_ITEMS = 1,
    DEVPLUG_VALUE_TEXT = 1, DEVPLUG_VALUE_INTEGER = 2, DEVPLUG_VALUE_BOOLEAN = 3,
    DEVPLUG_VALUE_VERSION = 4, DEVPLUG_VALUE_HEX_ID = 5, DEVPLUG_VALUE_PCI_ADDRESS = 6,
    DEVPLUG_VALUE_SIZE = 7, DEVPLUG_VALUE_LIST = 8, DEVPLUG_VALUE_TABLE = 9,
    DEVPLUG_DESCRIPTION_OPTIONS = 1, DEVPLUG_DESCRIPTION_RESOURCE_OPTIONS = 2,
    DEVPLUG_DESCRIPTION_ATTRIBUTES = 3, DEVPLUG_DESCRIPTION_CHECKS = 4,
    DEVPLUG_DESCRIPTION_DEFAULT_RESOURCES = 5, DEVPLUG_DESCRIPTION_MATCH_REQUIRED = 6,
    DEVPLUG_DESCRIPTION_PLACE_NEAR = 7, DEVPLUG_DESCRIPTION_LIST_VARIABLE = 8,
    DEVPLUG_DESCRIPTION_TRIGGERS = 9, DEVPLUG_DESCRIPTION_PREPARES = 10,
    DEVPLUG_DESCRIPTION_DOCTOR_CHECK = 11, DEVPLUG_DESCRIPTION_OPEN_TIMEOUT_FACTOR = 12,
    DEVPLUG_DESCRIPTION_HAS_LABELS = 13,
    DEVPLUG_DOCTOR_CHECK_NAME = 1, DEVPLUG_DOCTOR_CHECK_FIXES = 2,
    DEVPLUG_DOCTOR_CHECK_DEFAULT_FIX = 3,
    DEVPLUG_DOCTOR_CHECK_FIX_ERROR = 1, DEVPLUG_DOCTOR_CHECK_FIX_ADVICE = 2,
    DEVPLUG_KIND_STRING = 0, DEVPLUG_KIND_CASELESS = 1, DEVPLUG_KIND_INTEGER = 2,
    DEVPLUG_KIND_BOOLEAN = 3, DEVPLUG_KIND_VERSION = 4, DEVPLUG_KIND_HEX_ID = 5,
    DEVPLUG_KIND_PCI_ADDRESS = 6, DEVPLUG_KIND_SIZE = 7, DEVPLUG_KIND_PATH = 8,
    DEVPLUG_KIND_PERMISSIONS = 9,
    DEVPLUG_FIELD_NAME = 1, DEVPLUG_FIELD_KIND = 2, DEVPLUG_FIELD_LIST = 3, DEVPLUG_FIELD_KEYS = 4,
    DEVPLUG_FIELD_CHOICES = 5, DEVPLUG_FIELD_HELP = 6,
    DEVPLUG_CHECK_NAME = 1, DEVPLUG_CHECK_HELP = 2,
    DEVPLUG_DEFAULT_RESOURCE_NAME = 1, DEVPLUG_DEFAULT_RESOURCE_MATCHES = 2,
    DEVPLUG_LIST_VARIABLE_NAME = 1, DEVPLUG_LIST_VARIABLE_OPTION = 2,
    DEVPLUG_LIST_VARIABLE_ALTERNATIVES = 3,
    DEVPLUG_TRIGGER_SUBSYSTEM = 1, DEVPLUG_TRIGGER_NODES = 2, DEVPLUG_TRIGGER_LINKS = 3,
    DEVPLUG_TRIGGER_ROUTES = 4,
    DEVPLUG_SETUP_OPTIONS = 1, DEVPLUG_SETUP_SYSFS_ROOT = 2, DEVPLUG_SETUP_DEV_ROOT = 3,
    DEVPLUG_SETUP_TIMEOUT_MS = 4, DEVPLUG_SETUP_HOST_ROOT = 5,
    DEVPLUG_SCAN_REQUEST_EVENTS = 1, DEVPLUG_SCAN_REQUEST_FULL = 2, DEVPLUG_SCAN_REQUEST_FAULTS = 3,
    DEVPLUG_SCAN_REQUEST_NOTES = 4, DEVPLUG_SCAN_REQUEST_CHANGES = 5,
    DEVPLUG_CHANGES_REQUEST_DEVICES = 1,
    DEVPLUG_CHANGES_SNAPSHOT = 1, DEVPLUG_CHANGES_REMOVED = 2,
    DEVPLUG_EVENT_UEVENT_PROPERTIES = 1,
    DEVPLUG_EVENT_UEVENT = 1, DEVPLUG_EVENT_LINK = 2, DEVPLUG_EVENT_ROUTES = 3,
    DEVPLUG_FAULT_DEVICE = 1, DEVPLUG_FAULT_NAME = 2, DEVPLUG_FAULT_REASON = 3,
    DEVPLUG_FAULT_NOTES = 4,
    DEVPLUG_SNAPSHOT_DEVICES = 1, DEVPLUG_SNAPSHOT_RAISE = 2, DEVPLUG_SNAPSHOT_CLEAR = 3,
    DEVPLUG_SNAPSHOT_NOTES = 4,
    DEVPLUG_HEALTH_UNHEALTHY = 0, DEVPLUG_HEALTH_HEALTHY = 1,
    DEVPLUG_DEVICE_ID = 1, DEVPLUG_DEVICE_ATTRIBUTES = 2, DEVPLUG_DEVICE_HEALTH = 3,
    DEVPLUG_DEVICE_HEALTH_REASON = 4, DEVPLUG_DEVICE_PARENT = 5, DEVPLUG_DEVICE_WITHHELD = 6,
    DEVPLUG_DEVICE_NUMA_NODE = 7, DEVPLUG_DEVICE_PCI_ROOT = 8, DEVPLUG_DEVICE_PCI_PATH = 9,
    DEVPLUG_DEVICE_UNKNOWN = 10, DEVPLUG_DEVICE_FINDINGS = 11, DEVPLUG_DEVICE_LINKS = 12,
    DEVPLUG_FINDING_CHECK = 1, DEVPLUG_FINDING_REASON = 2, DEVPLUG_FINDING_WITHHELD = 3,
    DEVPLUG_FINDING_UNHEALTHY = 4, DEVPLUG_FINDING_SHARES = 5,
    DEVPLUG_EDITS_REQUEST_RESOURCE = 1, DEVPLUG_EDITS_REQUEST_OPTIONS = 2,
    DEVPLUG_EDITS_REQUEST_DEVICES = 3, DEVPLUG_EDITS_REQUEST_CDI = 4,
    DEVPLUG_EDITS_REQUEST_REPLICAS = 5,
    DEVPLUG_PREPARE_REQUEST_RESOURCE = 1, DEVPLUG_PREPARE_REQUEST_OPTIONS = 2,
    DEVPLUG_PREPARE_REQUEST_DEVICES = 3,
    DEVPLUG_RESOURCE_EDITS_COMMON = 1, DEVPLUG_RESOURCE_EDITS_DEVICES = 2,
    DEVPLUG_RESOURCE_EDITS_REFUSED = 3, DEVPLUG_RESOURCE_EDITS_CDI_HOOKS = 4,
    DEVPLUG_RESOURCE_EDITS_UNHEALTHY = 5,
    DEVPLUG_EDITS_NODES = 1, DEVPLUG_EDITS_MOUNTS = 2, DEVPLUG_EDITS_ENV = 3,
    DEVPLUG_EDITS_CDI_NAMES = 4, DEVPLUG_EDITS_FILES = 5, DEVPLUG_EDITS_CDI_KIND = 6,
    DEVPLUG_EDITS_CDI_ENTRIES = 7,
    DEVPLUG_CDI_ENTRY_KIND = 1, DEVPLUG_CDI_ENTRY_NAME = 2, DEVPLUG_CDI_ENTRY_NODES = 3,
    DEVPLUG_CDI_ENTRY_MOUNTS = 4, DEVPLUG_CDI_ENTRY_ENV = 5,
    DEVPLUG_CDI_HOOK_KIND = 1, DEVPLUG_CDI_HOOK_NAME = 2, DEVPLUG_CDI_HOOK_PATH = 3,
    DEVPLUG_CDI_HOOK_ARGS = 4, DEVPLUG_CDI_HOOK_ENV = 5,
    DEVPLUG_NODE_HOST_PATH = 1, DEVPLUG_NODE_CONTAINER_PATH = 2, DEVPLUG_NODE_PERMISSIONS = 3,
    DEVPLUG_NODE_ALIAS = 4,
    DEVPLUG_MOUNT_HOST_PATH = 1, DEVPLUG_MOUNT_CONTAINER_PATH = 2, DEVPLUG_MOUNT_READ_ONLY = 3,
    DEVPLUG_MERGE_SET = 0, DEVPLUG_MERGE_JOIN = 1, DEVPLUG_MERGE_JSON_UNION = 2,
    DEVPLUG_VARIABLE_NAME = 1, DEVPLUG_VARIABLE_VALUE = 2, DEVPLUG_VARIABLE_MERGE = 3,
    DEVPLUG_HOST_FILE_PATH = 1, DEVPLUG_HOST_FILE_CONTENTS = 2,
    DEVPLUG_LABELS_REQUEST_ENTRIES = 1,
    DEVPLUG_CONFIG_ENTRY_NAME = 1, DEVPLUG_CONFIG_ENTRY_REPLICAS = 2, DEVPLUG_CONFIG_ENTRY_OPTIONS = 3,
    DEVPLUG_CONFIG_ENTRY_DEVICES = 4, DEVPLUG_CONFIG_ENTRY_RULED_OUT = 5,
    DEVPLUG_CONFIG_ENTRY_VALUES_VALUES = 1,
    DEVPLUG_LABELS_LABELS = 1,
    DEVPLUG_MAP_KEY = 1, DEVPLUG_MAP_VALUE = 2
};

/* --- Reading. A field that is absent reads as empty, zero or false. --- */

/* A view points to a message or a string within a request. It is valid until the call returns. */
typedef struct {
    const uint8_t *at;
    size_t length;
} devplug_view;

static inline devplug_view devplug_take_(devplug_view *from, uint64_t length) {
    devplug_view part = {from->at, length < from->length ? (size_t)length : from->length};
    from->at += part.length;
    from->length -= part.length;
    return part;
}

static inline uint64_t devplug_take_number_(devplug_view *from) {
    uint64_t number = 0;
    for (unsigned shift = 0; from->length > 0 && shift < 64; shift += 7) {
        uint8_t byte = *devplug_take_(from, 1).at;
        number |= (uint64_t)(byte & 0x7f) << shift;
        if (byte < 0x80) break;
    }
    return number;
}

/* Moves `rest` past the next `field`, and puts that field in `value`. Call this in a loop to read a
 * repeated field. */
static inline bool devplug_next(devplug_view *rest, int field, devplug_view *value) {
    while (rest->length > 0) {
        uint64_t tag = devplug_take_number_(rest), type = tag & 7;
        devplug_view found = *rest;
        if (type == 0) {
            devplug_take_number_(rest);
            found.length -= rest->length;
        } else {
            found = devplug_take_(rest, type == 2 ? devplug_take_number_(rest) : type == 1 ? 8 : 4);
        }
        if (tag >> 3 == (uint64_t)field) {
            *value = found;
            return true;
        }
    }
    return false;
}

/* Returns a field that is a string, bytes or a message. */
static inline devplug_view devplug_get(devplug_view message, int field) {
    devplug_view value = {message.at, 0};
    devplug_next(&message, field, &value);
    return value;
}

/* Returns a field that is a boolean, an enum or an unsigned number. */
static inline uint64_t devplug_get_number(devplug_view message, int field) {
    devplug_view value = devplug_get(message, field);
    return devplug_take_number_(&value);
}

/* Returns the integer in a Value. */
static inline int64_t devplug_get_integer(devplug_view value) {
    uint64_t zigzag = devplug_get_number(value, DEVPLUG_VALUE_INTEGER);
    return (int64_t)(zigzag >> 1) ^ -(int64_t)(zigzag & 1);
}

static inline bool devplug_equals(devplug_view text, const char *other) {
    return text.length == strlen(other) && memcmp(text.at, other, text.length) == 0;
}

/* Looks up `key` in the map `field`. */
static inline bool devplug_find(devplug_view message, int field, const char *key,
                                devplug_view *value) {
    for (devplug_view entry; devplug_next(&message, field, &entry);) {
        if (devplug_equals(devplug_get(entry, DEVPLUG_MAP_KEY), key)) {
            *value = devplug_get(entry, DEVPLUG_MAP_VALUE);
            return true;
        }
    }
    return false;
}

/* Copies `text` and a NUL. If they do not fit, it copies nothing and returns false. */
static inline bool devplug_copy(devplug_view text, char *buffer, size_t size) {
    if (text.length >= size) return false;
    memcpy(buffer, text.at, text.length);
    buffer[text.length] = 0;
    return true;
}

/* --- Writing. Misuse and a lack of memory abort, and the daemon then starts a new worker. --- */

/* A reply that is being written. Its members are private. */
typedef struct {
    uint8_t *bytes;
    size_t length, capacity, depth, starts[32];
    bool failed;
} devplug_out;

static inline void devplug_require_(bool condition, const char *otherwise) {
    if (condition) return;
    fprintf(stderr, "devplug.h: %s\n", otherwise);
    abort();
}

static inline void devplug_append_(devplug_out *out, const void *bytes, size_t length) {
    if (out->failed || length == 0) return;
    if (length > out->capacity - out->length) {
        out->capacity = 2 * (out->length + length);
        out->bytes = (uint8_t *)realloc(out->bytes, out->capacity);
        devplug_require_(out->bytes != NULL, "out of memory");
    }
    memcpy(out->bytes + out->length, bytes, length);
    out->length += length;
}

static inline void devplug_append_number_(devplug_out *out, uint64_t number) {
    do {
        uint8_t byte = (uint8_t)((number & 0x7f) | (number > 0x7f ? 0x80 : 0));
        devplug_append_(out, &byte, 1);
    } while (number >>= 7);
}

/* Starts a message within the current one. */
static inline void devplug_begin(devplug_out *out, int field) {
    if (out->failed) return;
    devplug_require_(out->depth < sizeof out->starts / sizeof(size_t), "nested too deeply");
    devplug_append_number_(out, (uint64_t)field << 3 | 2);
    /* Five bytes leave room for any length, which protobuf allows to be padded. */
    devplug_append_(out, "\x80\x80\x80\x80", 5);
    out->starts[out->depth++] = out->length;
}

/* Ends the message that was begun last. */
static inline void devplug_end(devplug_out *out) {
    if (out->failed) return;
    devplug_require_(out->depth > 0, "an end with no begin");
    size_t start = out->starts[--out->depth], length = out->length - start;
    for (size_t at = start - 5; at < start; at++, length >>= 7) out->bytes[at] |= length & 0x7f;
}

/* Writes a boolean, an enum or an unsigned number. */
static inline void devplug_put_number(devplug_out *out, int field, uint64_t number) {
    devplug_append_number_(out, (uint64_t)field << 3);
    devplug_append_number_(out, number);
}

/* Writes the integer of a Value. */
static inline void devplug_put_integer(devplug_out *out, int64_t n) {
    devplug_put_number(out, DEVPLUG_VALUE_INTEGER, (uint64_t)n << 1 ^ (n < 0 ? UINT64_MAX : 0));
}

/* Writes bytes unchanged, such as a file's contents. With a length of 0, it writes an Empty. */
static inline void devplug_put_bytes(devplug_out *out, int field, const void *bytes, size_t length) {
    devplug_append_number_(out, (uint64_t)field << 3 | 2);
    devplug_append_number_(out, length);
    devplug_append_(out, bytes, length);
}

/* Returns the length of the UTF-8 character at `c`, or 0 if there is none. */
static inline size_t devplug_character_(const uint8_t *c) {
    size_t length = *c < 0x80 ? 1 : *c < 0xc2 ? 0 : *c < 0xe0 ? 2 : *c < 0xf0 ? 3 : *c < 0xf5 ? 4 : 0;
    int low = *c == 0xe0 ? 0xa0 : *c == 0xf0 ? 0x90 : 0x80;
    int high = *c == 0xed ? 0x9f : *c == 0xf4 ? 0x8f : 0xbf;
    for (size_t n = 1; n < length; n++, low = 0x80, high = 0xbf) {
        if (c[n] < low || c[n] > high) return 0;
    }
    return length;
}

/* Writes a string. Bytes that are not UTF-8, as in a damaged serial number, become U+FFFD. */
static inline void devplug_put_text(devplug_out *out, int field, const char *text) {
    devplug_begin(out, field);
    while (*text) {
        size_t length = devplug_character_((const uint8_t *)text);
        devplug_append_(out, length ? text : "\xef\xbf\xbd", length ? length : 3);
        text += length ? length : 1;
    }
    devplug_end(out);
}

/* Starts the message under `key` in the map `field`. */
static inline void devplug_begin_entry(devplug_out *out, int field, const char *key) {
    devplug_begin(out, field);
    devplug_put_text(out, DEVPLUG_MAP_KEY, key);
    devplug_begin(out, DEVPLUG_MAP_VALUE);
}

static inline void devplug_end_entry(devplug_out *out) {
    devplug_end(out);
    devplug_end(out);
}

/* Writes a Field with one value into a Description's options, resource options or attributes. */
static inline void devplug_put_field(devplug_out *out, int field, const char *name, int kind,
                                     const char *help) {
    devplug_begin(out, field);
    devplug_put_text(out, DEVPLUG_FIELD_NAME, name);
    devplug_put_number(out, DEVPLUG_FIELD_KIND, (uint64_t)kind);
    devplug_put_text(out, DEVPLUG_FIELD_HELP, help);
    devplug_end(out);
}

/* Writes, within a DoctorCheck, the fix for every error whose text contains `error`. */
static inline void devplug_put_fix(devplug_out *out, const char *error, const char *advice) {
    devplug_begin(out, DEVPLUG_DOCTOR_CHECK_FIXES);
    devplug_put_text(out, DEVPLUG_DOCTOR_CHECK_FIX_ERROR, error);
    devplug_put_text(out, DEVPLUG_DOCTOR_CHECK_FIX_ADVICE, advice);
    devplug_end(out);
}

/* Makes the reply a failure, whatever was or will be written. `waiting` means that something is not
 * there yet, such as a driver, which is routine. */
__attribute__((format(printf, 3, 4))) static inline void devplug_fail(devplug_out *out, bool waiting,
                                                                      const char *format, ...) {
    char reason[1024];
    va_list arguments;
    if (out->failed) return;
    va_start(arguments, format);
    vsnprintf(reason, sizeof reason, format, arguments);
    va_end(arguments);
    out->length = out->depth = 0;
    devplug_begin(out, DEVPLUG_REPLY_FAILURE);
    devplug_put_text(out, DEVPLUG_FAILURE_REASON, reason);
    devplug_put_number(out, DEVPLUG_FAILURE_WAITING, waiting);
    devplug_end(out);
    out->failed = true;
}

/* Makes the reply of `scan` a Changes in place of a Snapshot, and drops what was written so far. Call
 * it only if the ScanRequest has `changes`. */
static inline void devplug_reply_with_changes(devplug_out *out) {
    if (out->failed) return;
    out->length = out->depth = 0;
    devplug_begin(out, DEVPLUG_REPLY_CHANGES);
}

/* --- The backend --- */

/* Each call writes the fields of its reply to `out`, or calls devplug_fail. */
typedef struct {
    /* Writes a Description. It must not touch hardware, and may be called before `open`. */
    void (*describe)(devplug_out *out);
    /* Reads a Setup. It is called once. */
    void (*open)(const devplug_host *host, devplug_view setup, devplug_out *out);
    /* Reads a ScanRequest and writes a Snapshot. */
    void (*scan)(devplug_view request, devplug_out *out);
    /* Reads an EditsRequest and writes a ResourceEdits. */
    void (*edits)(devplug_view request, devplug_out *out);
    /* Reads a PrepareRequest. This pointer may be NULL. */
    void (*prepare)(devplug_view request, devplug_out *out);
} devplug_backend;

/* Reads a LabelsRequest and writes a Labels. It is no member of the struct, because a new member
 * would make compilers warn of the initializers that lack it. */
typedef void (*devplug_labeller)(devplug_view request, devplug_out *out);

static inline void devplug_answer_(const devplug_backend *backend, devplug_labeller labels,
                                   const devplug_host *host, devplug_view request) {
    devplug_out out;
    memset(&out, 0, sizeof out);
    devplug_view rest = request;
    uint64_t call = devplug_take_number_(&rest) >> 3;
    devplug_view body = devplug_get(request, (int)call);
    if (call == DEVPLUG_REQUEST_DESCRIBE) {
        devplug_begin(&out, DEVPLUG_REPLY_DESCRIPTION);
        backend->describe(&out);
        devplug_put_number(&out, DEVPLUG_DESCRIPTION_PREPARES, backend->prepare != NULL);
        devplug_put_number(&out, DEVPLUG_DESCRIPTION_HAS_LABELS, labels != NULL);
    } else if (call == DEVPLUG_REQUEST_OPEN) {
        devplug_begin(&out, DEVPLUG_REPLY_OPENED);
        backend->open(host, body, &out);
    } else if (call == DEVPLUG_REQUEST_SCAN) {
        devplug_begin(&out, DEVPLUG_REPLY_SNAPSHOT);
        backend->scan(body, &out);
    } else if (call == DEVPLUG_REQUEST_EDITS) {
        devplug_begin(&out, DEVPLUG_REPLY_EDITS);
        backend->edits(body, &out);
    } else if (call == DEVPLUG_REQUEST_PREPARE && backend->prepare) {
        devplug_begin(&out, DEVPLUG_REPLY_PREPARED);
        backend->prepare(body, &out);
    } else if (call == DEVPLUG_REQUEST_LABELS && labels) {
        devplug_begin(&out, DEVPLUG_REPLY_LABELS);
        labels(body, &out);
    } else {
        devplug_fail(&out, false, "the backend has no such call");
    }
    devplug_end(&out);
    devplug_require_(out.depth == 0, "a begin with no end");
    host->reply(out.bytes, out.length);
    free(out.bytes);
}

/* Defines the exported functions. Use this macro once, outside any function, with no semicolon. */
#define DEVPLUG_EXPORT(backend) DEVPLUG_EXPORT_WITH_LABELS(backend, NULL)

/* Does the same for a backend that labels its node. `labels` is a devplug_labeller. */
#define DEVPLUG_EXPORT_WITH_LABELS(backend, labels)                                         \
    uint32_t devplug_abi(void) { return DEVPLUG_ABI; }                                      \
    void devplug_v1_call(const devplug_host *host, const uint8_t *request, size_t length) { \
        devplug_view view = {request, length};                                              \
        devplug_answer_(&(backend), labels, host, view);                                    \
    }

#ifdef __cplusplus
}
#endif
#endif
