/* Runs on each host of a hostfile: starts the launcher, and stops it if the connection ends. */
#include "run/hostfile/remote.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/array.h"
#include "run/os/listeners.h"
#include "run/os/process.h"
#include "run/os/reservation.h"
#include "run/output/say.h"
#include "run/store/store.h"

#define GREETING "muster-run awaits its orders at "

enum {
    PORT_STEP = 4, /* Programs host services of their own on the ports after MASTER_PORT. */
    LAST_PORT = STATIC_PORT + 2000,
};

struct launcher_arguments {
    size_t count, capacity;
    char **items;
};

/* The reservation, held for as long as we live, keeps apart jobs that start at the same moment. */
static uint16_t find_free_port(void)
{
    for (uint16_t port = STATIC_PORT; port < (uint16_t)LAST_PORT; port += PORT_STEP) {
        struct listeners listeners = {0};
        int error = listeners_open_everywhere(&listeners, port);
        listeners_close(&listeners);
        if (error == 0 && reserve(PHRASE("hostfile port %u", port)) >= 0) {
            return port;
        }
    }
    return STATIC_PORT; /* The launcher will report that this port is taken. */
}

static bool is_routable(const struct address *address)
{
    return !address_is_loopback(address) && strchr(address->name, '%') == NULL;
}

/* Prints this host's address. The name in the hostfile may be an alias that only ssh knows. */
static void greet(void)
{
    struct address endpoint = {.port = find_free_port()};
    struct address client = {.port = endpoint.port};
    const char *connection = getenv("SSH_CONNECTION");
    if (connection != NULL &&
        sscanf(connection, "%255s %*s %255s", client.name, endpoint.name) == 2 &&
        is_routable(&endpoint) && is_routable(&client)) {
        dprintf(STDOUT_FILENO, GREETING "%s %s\n", ADDRESS(&endpoint), ADDRESS(&client));
    } else {
        gethostname(endpoint.name, sizeof endpoint.name - 1);
        dprintf(STDOUT_FILENO, GREETING "%s\n", ADDRESS(&endpoint));
    }
}

bool remote_parse_greeting(const char *line, struct greeting *greeting)
{
    const char *found = strstr(line, GREETING);
    if (found == NULL) {
        return false;
    }
    const char *endpoint = found + strlen(GREETING);
    const char *end = strchrnul(endpoint, ' ');
    struct text why;
    return address_parse(endpoint, (size_t)(end - endpoint), 0, &greeting->endpoint, &why) &&
           (*end == '\0' || address_parse(end + 1, strlen(end + 1), 0, &greeting->client, &why));
}

static bool enter_folder(const char *folder)
{
    if (chdir(folder) != 0) {
        say("cannot enter the working folder %s (%s); start from one that every host has",
            QUOTED(folder), strerror(errno));
        return false;
    }
    return setenv("PWD", folder, 1) == 0;
}

static bool add_argument(struct launcher_arguments *arguments, const char *argument)
{
    if (!ARRAY_RESERVE(arguments->items, arguments->capacity, arguments->count + 2)) {
        return false;
    }
    arguments->items[arguments->count + 1] = NULL;
    arguments->items[arguments->count] = strdup(argument);
    return arguments->items[arguments->count++] != NULL;
}

static bool execute(char *command, struct launcher_arguments *arguments)
{
    char *string = command + 1;
    switch (command[0]) {
    case REMOTE_CHDIR:
        return enter_folder(string);
    case REMOTE_SETENV: {
        const char *name = strsep(&string, "=");
        return string != NULL && setenv(name, string, 1) == 0;
    }
    case REMOTE_ARGUMENT:
        return add_argument(arguments, string);
    default:
        say("got an unknown order; install the same release of muster-run on every host");
        return false;
    }
}

static bool read_commands(struct launcher_arguments *arguments)
{
    setvbuf(stdin, NULL, _IONBF, 0); /* The signal bytes that follow must stay in the pipe. */
    char *command = NULL;
    size_t capacity = 0;
    bool fine = true;
    do {
        fine = getdelim(&command, &capacity, '\0', stdin) > 0;
    } while (fine && command[0] != REMOTE_START && (fine = execute(command, arguments)));
    free(command);
    return fine && arguments->count > 0;
}

static char *const *prepare_launcher(const void *arguments)
{
    /* A signal for the workers must not end a launcher that is still starting. */
    sigset_t forwarded;
    sigemptyset(&forwarded);
    sigaddset(&forwarded, SIGUSR1);
    sigaddset(&forwarded, SIGUSR2);
    sigprocmask(SIG_SETMASK, &forwarded, NULL);
    return dup2(open("/dev/null", O_RDONLY | O_CLOEXEC), STDIN_FILENO) >= 0 ? arguments : NULL;
}

static int supervise(pid_t launcher, int child_changed)
{
    struct pollfd fds[] = {{STDIN_FILENO, POLLIN, 0}, {child_changed, POLLIN, 0}};
    int status = 0;
    while (waitpid(launcher, &status, WNOHANG) == 0) {
        struct signalfd_siginfo info;
        if (poll(fds, LENGTH(fds), -1) <= 0 || read(child_changed, &info, sizeof info) > 0) {
            continue;
        }
        uint8_t signal = SIGTERM;
        if (read(STDIN_FILENO, &signal, 1) <= 0) {
            fds[0].fd = -1;
        }
        kill(launcher, signal);
    }
    return WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status);
}

static int run_launcher(const struct launcher_arguments *arguments)
{
    /* The launcher dies with us, so a signal to all of the user's processes must leave us alone. */
    sigset_t signals;
    sigfillset(&signals);
    sigprocmask(SIG_SETMASK, &signals, NULL);
    sigemptyset(&signals);
    sigaddset(&signals, SIGCHLD);
    int child_changed = signalfd(-1, &signals, SFD_NONBLOCK | SFD_CLOEXEC);
    pid_t launcher = child_changed >= 0
                         ? process_start(arguments->items[0], prepare_launcher, arguments->items)
                         : -1;
    if (launcher < 0) {
        say("cannot start the launcher (%s)", strerror(errno));
        return EXIT_FAILURE;
    }
    return supervise(launcher, child_changed);
}

int remote_main(void)
{
    prctl(PR_SET_NAME, "muster-remote");
    greet();
    struct launcher_arguments arguments = {0};
    int code = read_commands(&arguments) ? run_launcher(&arguments) : EXIT_FAILURE;
    while (arguments.count > 0) {
        free(arguments.items[--arguments.count]);
    }
    free(arguments.items);
    return code;
}
