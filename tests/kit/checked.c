/* This vendor's backend brings a check for `doctor`. Its `open` fails with the text of the macro
 * ERROR, if that is defined, and WAITING says whether that failure is routine. NAME renames the
 * check. */
#include "devplug.h"

#ifndef NAME
#define NAME "acme-driver"
#endif

static void describe(devplug_out *out) {
    devplug_begin(out, DEVPLUG_DESCRIPTION_DOCTOR_CHECK);
    devplug_put_text(out, DEVPLUG_DOCTOR_CHECK_NAME, NAME);
    devplug_put_fix(out, "is not loaded", "run `modprobe acme`");
    devplug_put_text(out, DEVPLUG_DOCTOR_CHECK_DEFAULT_FIX, "run `acme-smi`");
    devplug_end(out);
}

static void start(const devplug_host *host, devplug_view setup, devplug_out *out) {
    (void)host, (void)setup, (void)out;
#ifdef ERROR
    devplug_fail(out, WAITING, ERROR);
#endif
}

static void reply_empty(devplug_view request, devplug_out *out) { (void)request, (void)out; }

static const devplug_backend checked = {describe, start, reply_empty, reply_empty, NULL};
DEVPLUG_EXPORT(checked)
