/* This program is a fake nvidia-cuda-mps-control, and the part of nvidia-smi that sets a compute mode.
 * Like the real ones, it needs the driver's libraries by name.
 *
 *   -d              starts the control daemon, which logs its start and all changes in control.log
 *   (no argument)   sends the line on standard input to the control daemon, and prints the answer
 *   client          stands for a CUDA program: it prints the daemon's limit on threads and whether
 *                   both have one /dev/shm, and then runs until the daemon ends
 *   -i UUID -c MODE appends both to `modes` in the MPS root, unless that has a file named UUID
 *
 * `-d` fails while the log directory has a file named `broken`. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

enum { MAX_SOCKETS = 64 };
static const struct sockaddr_un CONTROL = {AF_UNIX, "control"};

static int fail(const char *message) {
    puts(message);
    return 1;
}

static int send_line(const char *line) {
    int fd = socket(AF_UNIX, SOCK_STREAM, 0);
    if (chdir(getenv("CUDA_MPS_PIPE_DIRECTORY")) || connect(fd, (const void *)&CONTROL, sizeof CONTROL)) return -1;
    dprintf(fd, "%s", line);
    return fd;
}

static int ask(const char *line) {
    char answer[256];
    int fd = send_line(line);
    if (fd < 0) return fail("Cannot find MPS control daemon process");
    for (ssize_t length; (length = read(fd, answer, sizeof answer)) > 0;) printf("%.*s", (int)length, answer);
    /* The real `quit` fails if a server has ever failed, although the daemon ends. */
    return fflush(stdout) || !strcmp(line, "quit\n");
}

static int serve(void) {
    if (send_line("get_server_list\n") >= 0) return fail("An instance of this daemon is already running");
    struct pollfd sockets[MAX_SOCKETS] = {{socket(AF_UNIX, SOCK_STREAM, 0), POLLIN, 0}};
    int logs = open(getenv("CUDA_MPS_LOG_DIRECTORY"), O_DIRECTORY), count = 1, percentage = 100, quits = 0;
    int log = openat(logs, "control.log", O_WRONLY | O_APPEND | O_CREAT, 0644);
    if (!faccessat(logs, "broken", F_OK, 0)) return fail("Failed to start on purpose");
    unlink(CONTROL.sun_path);
    if (bind(sockets[0].fd, (const void *)&CONTROL, sizeof CONTROL) || listen(sockets[0].fd, 8)) return fail("bind");
    close(creat("/dev/shm/mps", 0644));
    if (daemon(1, 1)) return fail("daemon");
    dprintf(log, "start %d %s\n", getpid(), getenv("CUDA_VISIBLE_DEVICES"));
    /* A test that fails does not stop the daemon, but it removes the daemon's directory. */
    while (!(quits && count == 1) && !access(CONTROL.sun_path, F_OK) && poll(sockets, count, 1000) >= 0) {
        for (int n = count - 1; n > 0; n--) {
            if (!sockets[n].revents) continue;
            close(sockets[n].fd);
            sockets[n] = sockets[--count];
        }
        if (!sockets[0].revents) continue;
        char line[256] = "";
        int fd = accept(sockets[0].fd, NULL, NULL);
        if (read(fd, line, sizeof line - 1) > 0 && !strcmp(line, "client\n") && count < MAX_SOCKETS) {
            sockets[count++] = (struct pollfd){fd, POLLIN, 0};
            continue;
        }
        if (strncmp(line, "get_", 4)) dprintf(log, "%s", line);
        sscanf(line, "set_default_active_thread_percentage %d", &percentage);
        quits |= !strcmp(line, "quit\n");
        if (!strcmp(line, "get_default_active_thread_percentage\n")) dprintf(fd, "%d.0\n", percentage);
        if (!strcmp(line, "get_server_list\n") && count > 1) dprintf(fd, "77\n");
        for (int n = 1; n < count && !strcmp(line, "get_client_list 77\n"); n++) dprintf(fd, "%d\n", 100 + n);
        if (quits && count == 1) close(sockets[0].fd);
        close(fd);
    }
    return 0;
}

static int be_client(void) {
    char byte;
    int fd = send_line("client\n");
    printf("%s ", access("/dev/shm/mps", F_OK) ? "apart" : "shared");
    return ask("get_default_active_thread_percentage\n") || read(fd, &byte, 1) <= 0;
}

static int set_mode(const char *uuid, const char *mode) {
    if (chdir(getenv("LD_LIBRARY_PATH")) || chdir("../..") || !access(uuid, F_OK)) return fail("No devices were found");
    return dprintf(open("modes", O_WRONLY | O_APPEND | O_CREAT, 0644), "%s %s\n", uuid, mode) < 0;
}

int main(int count, char **args) {
    char line[256];
    if (count == 2 && !strcmp(args[1], "client")) return be_client();
    if (!dlopen("libcuda.so.1", RTLD_NOW)) return fail(dlerror());
    if (count == 5) return set_mode(args[2], args[4]);
    return count == 2 ? serve() : !fgets(line, sizeof line, stdin) || ask(line);
}
