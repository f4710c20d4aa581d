/* This file reads the script, which script.h describes. */
#include "script.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdarg.h>
#include <unistd.h>

char script_path[4096];
int script_dir = -1;
static long lean = -1;

static void find_script(void) {
    Dl_info self;
    if (!dladdr(&script_dir, &self)) abort();
    char *dir = strdup(self.dli_fname);
    for (char *end; script_dir < 0 && (end = strrchr(dir, '/'));) {
        *end = '\0';
        snprintf(script_path, sizeof script_path, "%s/fake-nvml", dir);
        script_dir = open(script_path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    }
    free(dir);
    if (script_dir < 0) abort();
    scan(NO_CARD, "lean", "%ld", &lean);
}

bool scan(int card, const char *name, const char *format, ...) {
    char path[LINE], text[LINE];
    if (card == NO_CARD) snprintf(path, sizeof path, "%s", name);
    else snprintf(path, sizeof path, "gpu%d/%s", card, name);
    int fd = openat(script_dir, path, O_RDONLY | O_CLOEXEC);
    if (fd < 0) return false;
    ssize_t length = read(fd, text, sizeof text - 1);
    close(fd);
    text[length > 0 ? length : 0] = '\0';
    va_list targets;
    va_start(targets, format);
    vsscanf(text, format, targets);
    va_end(targets);
    return true;
}

bool is_present(int card) { return scan(card, "uuid", "%*s"); }

long setting(const char *name, const char *function, int card) {
    if (lean >= 0) return -1;
    char narrow[96];
    long value = 0;
    snprintf(narrow, sizeof narrow, "%s.%s", name, function);
    bool found = scan(card, narrow, "%ld", &value) || scan(card, name, "%ld", &value) ||
                 scan(NO_CARD, narrow, "%ld", &value) || scan(NO_CARD, name, "%ld", &value);
    return found ? value : -1;
}

nvmlReturn_t enter(const char *function, int card) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, find_script);
    if (lean > 0) usleep(lean);
    if (lean >= 0) return NVML_SUCCESS;
    int log = openat(script_dir, "calls", O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0644);
    dprintf(log, "%s %d\n", function, card);
    close(log);
    long latency = setting("latency_us", function, card);
    if (latency > 0) usleep(latency);
    while (setting("hang", function, card) >= 0) usleep(2000);
    long signal_number = setting("signal", function, card);
    if (signal_number > 0) raise(signal_number);
    long error = setting("error", function, card);
    if (error > 0) return error;
    return card == NO_CARD || is_present(card) ? NVML_SUCCESS : NVML_ERROR_GPU_IS_LOST;
}
