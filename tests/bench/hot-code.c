// Preloaded by tests/lab/hot-code. Puts a breakpoint on each function of the program, and notes those that run.
// x86-64 only.
#define _GNU_SOURCE
#include <fcntl.h>
#include <link.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <ucontext.h>

enum { BREAKPOINT = 0xcc, PAGE = 4096, MAX_PROGRAM = 64 << 20 };

static unsigned char *base;
static unsigned char original[MAX_PROGRAM];
static int hits;

static void on_trap(int number, siginfo_t *info, void *context) {
    (void)number, (void)info;
    size_t offset = (unsigned char *)--((ucontext_t *)context)->uc_mcontext.gregs[REG_RIP] - base;
    base[offset] = original[offset];
    dprintf(hits, "%016zx\n", offset);
}

// The first object is the program.
static int find_base(struct dl_phdr_info *object, size_t size, void *data) {
    (void)size, (void)data;
    base = (unsigned char *)object->dlpi_addr;
    return 1;
}

__attribute__((constructor)) static void start(void) {
    FILE *functions = fopen(getenv("HOT_CODE_FUNCTIONS"), "r");
    hits = open(getenv("HOT_CODE_HITS"), O_WRONLY | O_APPEND | O_CLOEXEC);
    if (!functions || hits < 0) abort();
    dl_iterate_phdr(find_base, NULL);
    sigaction(SIGTRAP, &(struct sigaction){.sa_sigaction = on_trap, .sa_flags = SA_SIGINFO}, NULL);
    for (size_t offset; fscanf(functions, "%zx%*[^\n]", &offset) == 1;) {
        if (mprotect(base + offset / PAGE * PAGE, PAGE, PROT_READ | PROT_WRITE | PROT_EXEC)) abort();
        if (base[offset] != BREAKPOINT) original[offset] = base[offset];
        base[offset] = BREAKPOINT;
    }
    fclose(functions);
}
