/*
 * This library is a fake libnvidia-ml.so.1. It answers each call from the files in the nearest
 * `fake-nvml/` above the library, so a test can change the machine while the daemon runs. An absent
 * file means NOT_SUPPORTED. A card exists while it has a `uuid`, and the later cards' indexes go
 * down by one when it disappears.
 *
 *   driver_version, cuda_version
 *   gpuN/{uuid,name,memory,compute_capability,bus_id,minor,mig_mode}
 *   gpuN/{ecc_errors,energy,remap_failed,recovery_action}
 *   gpuN/event_types   the event types that the card supports; absent means all
 *   gpuN/fabric    "STATE STATUS HEALTH"
 *   gpuN/clique    the ID of its clique; the cluster's UUID is then the bytes from 0xa0 on
 *   gpuN/nvlinkK   "switch", "down" or the far end's bus ID
 *   gpuN/migK      "UUID GI CI PROFILE GI_SLICES CI_SLICES MIB"
 *   events         append "CARD TYPE DATA GI CI" to send an event
 *   stray_events   while this exists, every event set gets the events of all cards
 *   spoilt_sets    this many of a process's first event sets fail
 *   lean           for benchmarks, read once: each call takes this many microseconds, is not
 *                  recorded and ignores the settings below
 *   calls          gains a line for each call: the function, then the card or -1
 *
 * The following settings apply to all calls if they are at the top, and to one card's calls if they
 * are in gpuN/. With the suffix `.FUNCTION`, they apply to that function alone.
 *
 *   latency_us   each call takes this long
 *   hang         calls block while this file exists
 *   error        calls return this code
 *   signal       calls raise this signal
 *
 * With OLD_DRIVER, the library lacks the functions that came with MIG and after it.
 */
#pragma once
#define _GNU_SOURCE
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#ifdef REAL_HEADER
#include <nvml.h>
#else
#include "types.h"
#endif

enum { NO_CARD = -1, NO_SLICE = -1, MAX_CARDS = 32, LINE = 160 };

/* This macro starts each call, and returns the call's scripted error if there is one. */
#define ENTER(card)                                  \
    do {                                             \
        nvmlReturn_t status = enter(__func__, card); \
        if (status != NVML_SUCCESS) return status;   \
    } while (0)

/* This macro is the body of a call that answers from one file of a card. */
#define ANSWER(device, name, ...) \
    ENTER(card_of(device));       \
    return scan(card_of(device), name, __VA_ARGS__) ? NVML_SUCCESS : NVML_ERROR_NOT_SUPPORTED

#pragma GCC visibility push(hidden)
/* The path of `fake-nvml/`, and a descriptor of that directory. The first `enter` sets both. */
extern char script_path[];
extern int script_dir;

nvmlReturn_t enter(const char *function, int card);
/* Returns the value of the most specific setting that applies to a call, or -1. */
long setting(const char *name, const char *function, int card);
/* Parses the first line of a top-level file or of a card's file, as sscanf does. */
bool scan(int card, const char *name, const char *format, ...) __attribute__((format(scanf, 3, 4)));
bool is_present(int card);
#pragma GCC visibility pop

static inline void *handle_of(int card, int slice) { return (void *)(intptr_t)((slice + 1) << 8 | (card + 1)); }
static inline int card_of(void *handle) { return ((intptr_t)handle & 0xff) - 1; }
static inline int slice_of(void *handle) { return ((intptr_t)handle >> 8) - 1; }
