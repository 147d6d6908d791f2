/* Runs each node check in a child process, and sends the store its result. */
#include "run/check/checker.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

#include "link/timer.h"
#include "run/check/tester.h"
#include "run/os/process.h"
#include "run/output/say.h"

enum {
    LONGEST_TEST_MS = 120 * 1000 /* It is long because NCCL starts once for each GPU. */
};

struct checker {
    struct event_base *base;
    struct link *link;
    struct listeners listeners;
    uint32_t workers;

    /* The test that is running. */
    pid_t pid; /* 0 if there is none. */
    uint64_t id;
    struct event readable, deadline;
    struct test_result result;
};

void checker_stop(struct checker *checker)
{
    if (checker == NULL || checker->pid == 0) {
        return;
    }
    /* The main loop reaps every child, and the process id may then be reused. */
    if (waitpid(checker->pid, NULL, WNOHANG) == 0) {
        kill(checker->pid, SIGKILL);
    }
    checker->pid = 0;
    event_del(&checker->deadline);
    event_del(&checker->readable);
    close(event_get_fd(&checker->readable));
}

static void report(struct checker *checker)
{
    checker_stop(checker);
    Wire__CheckResult result = WIRE__CHECK_RESULT__INIT;
    result.id = checker->id;
    result.latency_ns = checker->result.latency_ns;
    result.bytes_per_second = checker->result.bytes_per_second;
    result.used_nccl = checker->result.used_nccl;
    result.failure = checker->result.failure.chars;
    Wire__Ping ping = WIRE__PING__INIT;
    ping.checked = &result;
    link_send(checker->link, REQUEST(PING, ping, &ping), NULL, NULL);
}

/* Reports the result only once the child has exited, and so has released the GPUs. */
static void on_readable(evutil_socket_t fd, short what, void *argument)
{
    (void)what;
    struct checker *checker = argument;
    if (recv(fd, &checker->result, sizeof checker->result, 0) <= 0) {
        report(checker);
    }
}

static void on_deadline(evutil_socket_t fd, short what, void *argument)
{
    (void)fd;
    (void)what;
    struct checker *checker = argument;
    checker->result =
        (struct test_result){.failure = phrase_of("hung for %s", DURATION(LONGEST_TEST_MS))};
    report(checker);
}

/* Runs in a fork of a process with threads, so it calls nothing that takes a lock. */
static void become_tester(const struct listeners *listeners, int channel)
{
    for (size_t i = 0; i < listeners->count; i++) {
        fcntl(listeners->fds[i], F_SETFD, 0);
    }
    dup2(channel, STDIN_FILENO);
    dup2(STDERR_FILENO, STDOUT_FILENO); /* NCCL logs to standard output. */
    execl("/proc/self/exe", TESTER_NAME, NULL);
    _exit(EXIT_FAILURE);
}

static bool start(struct checker *checker, const struct test_request *request)
{
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) != 0) {
        return false;
    }
    pid_t pid = send(ends[0], request, sizeof *request, 0) > 0 ? process_fork() : -1;
    if (pid == 0) {
        become_tester(&checker->listeners, ends[1]);
    }
    close(ends[1]);
    if (pid < 0) {
        close(ends[0]);
        return false;
    }
    checker->pid = pid;
    event_assign(&checker->readable, checker->base, ends[0], EV_READ | EV_PERSIST, on_readable,
                 checker);
    timer_start(&checker->deadline, LONGEST_TEST_MS);
    return event_add(&checker->readable, NULL) == 0;
}

void checker_on_request(struct checker *checker, const Wire__Check *check, const char *store_host,
                        bool gpus_are_free)
{
    checker_stop(checker);
    if (check->id == 0) {
        say("%s", check->news);
        return;
    }
    struct test_request request = {.secret = check->id,
                                   .listeners = checker->listeners,
                                   .dials = check->dial != NULL,
                                   .gpus_are_free = gpus_are_free,
                                   .workers = checker->workers};
    if (request.dials) {
        const char *host = check->dial->host[0] != '\0' ? check->dial->host : store_host;
        memcpy(request.partner.name, host, strnlen(host, sizeof request.partner.name - 1));
        request.partner.port = (uint16_t)check->dial->port;
    }
    checker->id = check->id;
    checker->result = (struct test_result){.failure = {"had its test crash"}};
    if (!start(checker, &request)) {
        checker->result.failure = phrase_of("could not start its test (%s)", strerror(errno));
        report(checker);
    }
}

uint16_t checker_listen(struct checker *checker, bool loopback_only)
{
    struct listeners *sockets = &checker->listeners;
    if (sockets->count == 0) {
        errno = listeners_open_any(sockets, loopback_only);
    }
    return sockets->count > 0 ? listeners_port(sockets) : 0;
}

struct checker *checker_new(struct event_base *base, struct link *link, uint32_t workers)
{
    struct checker *checker = malloc(sizeof *checker);
    if (checker != NULL) {
        *checker = (struct checker){.base = base, .link = link, .workers = workers};
        evtimer_assign(&checker->deadline, base, on_deadline, checker);
    }
    return checker;
}

void checker_free(struct checker *checker)
{
    if (checker != NULL) {
        checker_stop(checker);
        listeners_close(&checker->listeners);
        free(checker);
    }
}
