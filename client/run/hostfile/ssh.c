/* Runs the user's own ssh, in such a way that it asks nothing and no shell sees the user's text. */
#include "run/hostfile/ssh.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/file.h"
#include "link/timer.h"
#include "run/os/process.h"
#include "run/output/say.h"

/* The script is the same for every job. In single quotes it means the same to sh, csh and fish. */
#define SCRIPT "IFS= read -r path && exec \"$path\" " REMOTE_FLAG

enum {
    SLOW_MS = 3000,
    ALIVE_INTERVAL_S = 15,
    CONNECT_TIMEOUT_S = 30,
};

static struct output_route route_to(const struct ssh *ssh, int fd)
{
    return (struct output_route){.console = sink_standard(fd),
                                 .prefixed = true,
                                 .prefix = phrase_of("%s: ", ssh->host->name.chars)};
}

/* Returns only if it fails. Other threads may hold locks, so nothing here allocates. */
static void exec_ssh(const struct host *host, uint32_t patience_ms)
{
    if (host_is_local(host)) {
        execlp("env", "env", "-u", "SSH_CONNECTION", "/bin/sh", "-c", SCRIPT, NULL);
        return;
    }
    /* ssh tolerates a silent host for as long as the job does. */
    struct phrase options[] = {
        phrase_of("-oConnectTimeout=%d", CONNECT_TIMEOUT_S),
        phrase_of("-oServerAliveInterval=%d", ALIVE_INTERVAL_S),
        phrase_of("-oServerAliveCountMax=%u", patience_ms / 1000 / ALIVE_INTERVAL_S + 1),
        phrase_of("-p%d", host->port),
    };
    const char *words[LENGTH(options) + 8] = {"ssh", "-T", "-oBatchMode=yes",
                                              "-oRemoteCommand=none"};
    const char **word = &words[4];
    for (size_t i = 0; i < LENGTH(options) - (host->port == 0 ? 1 : 0); i++) {
        *word++ = options[i].chars;
    }
    *word++ = "--";
    *word++ = host->name.chars;
    *word = "exec /bin/sh -c '" SCRIPT "'";
    execvp("ssh", (char **)words);
}

static _Noreturn void become_ssh(const struct host *host, uint32_t patience_ms, const int fds[3])
{
    /* Without a terminal, ssh misses Ctrl-C, which we forward, and a jump host cannot prompt. */
    setsid();
    sigset_t none;
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
    for (int fd = 0; fd < 3; fd++) {
        dup2(fds[fd], fd);
    }
    exec_ssh(host, patience_ms);
    static const char COMPLAINT[] = OWN_PREFIX "cannot run ssh; install OpenSSH's client\n";
    file_write_all(STDERR_FILENO, COMPLAINT, strlen(COMPLAINT));
    _exit(255);
}

/* What comes before the greeting is from the login shell's start-up files. */
static void on_early_output(struct bufferevent *stream, void *argument)
{
    struct ssh *ssh = argument;
    struct output_route route = route_to(ssh, STDOUT_FILENO);
    char *line = NULL;
    while (!ssh->has_greeted &&
           (line = evbuffer_readln(bufferevent_get_input(stream), NULL, EVBUFFER_EOL_LF)) != NULL) {
        if (remote_parse_greeting(line, &ssh->greeting)) {
            ssh->has_greeted = true;
        } else {
            struct span shown = {line, strlen(line) + 1};
            line[shown.length - 1] = '\n';
            sink_write_line(sink_standard(STDERR_FILENO), route.prefix.chars, shown);
        }
        free(line);
    }
    if (ssh->has_greeted) {
        evtimer_del(&ssh->slow_timer);
        bufferevent_disable(stream, EV_READ);
        int fd = fcntl(bufferevent_getfd(stream), F_DUPFD_CLOEXEC, 0);
        ssh->output = fd >= 0 ? output_adopt(bufferevent_get_base(stream), &route, fd) : NULL;
        bufferevent_free(stream);
        ssh->early_output = NULL;
        if (ssh->output == NULL) {
            say("out of memory or file descriptors for the output of %s", ssh->host->name.chars);
        }
        ssh->greeted(ssh->owner);
    }
}

static void on_slow(evutil_socket_t fd, short what, void *argument)
{
    (void)fd;
    (void)what;
    struct ssh *ssh = argument;
    if (ssh->patience_ms == 0) {
        kill(ssh->pid, SIGKILL);
        return;
    }
    say("waiting for ssh to log in to %s", ssh->host->name.chars);
    timer_start(&ssh->slow_timer, ssh->patience_ms);
    ssh->patience_ms = 0;
}

/* Makes a pipe. Returns a stream on the end `ours`, and stores the other in `theirs`. */
static struct bufferevent *open_pipe(struct event_base *base, int ours, int *theirs)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) != 0) {
        return NULL;
    }
    *theirs = ends[1 - ours];
    evutil_make_socket_nonblocking(ends[ours]);
    struct bufferevent *stream = bufferevent_socket_new(base, ends[ours], BEV_OPT_CLOSE_ON_FREE);
    if (stream == NULL) {
        close(ends[ours]);
    }
    return stream;
}

bool ssh_start(struct ssh *ssh, struct event_base *base, const struct remote_plan *plan,
               struct text *why)
{
    evtimer_assign(&ssh->slow_timer, base, on_slow, ssh);
    ssh->patience_ms = plan->options->join_timeout_ms;
    int fds[3] = {-1, -1, -1};
    struct output_route errors = route_to(ssh, STDERR_FILENO);
    ssh->input = open_pipe(base, 1, &fds[0]);
    ssh->early_output = open_pipe(base, 0, &fds[1]);
    ssh->errors = output_new(base, &errors, &fds[2], why);
    bool is_wired =
        ssh->input != NULL && ssh->early_output != NULL && ssh->errors != NULL &&
        bufferevent_enable(ssh->early_output, EV_READ) == 0 &&
        evbuffer_add_printf(bufferevent_get_output(ssh->input), "%s\n", plan->launcher) >= 0;
    pid_t pid = is_wired ? process_fork() : -1;
    if (pid == 0) {
        become_ssh(ssh->host, ssh->patience_ms, fds);
    }
    if (pid < 0) {
        text_fail(why, "cannot start ssh (%s); check ulimit -n and -u", strerror(errno));
    } else {
        ssh->pid = pid;
        bufferevent_setcb(ssh->early_output, on_early_output, NULL, NULL, ssh);
        timer_start(&ssh->slow_timer, SLOW_MS);
    }
    for (size_t i = 0; i < LENGTH(fds); i++) {
        close(fds[i]);
    }
    return pid > 0;
}

void ssh_close(struct ssh *ssh)
{
    evtimer_del(&ssh->slow_timer);
    output_free(ssh->output);
    output_free(ssh->errors);
    if (ssh->input != NULL) {
        bufferevent_free(ssh->input);
    }
    if (ssh->early_output != NULL) {
        bufferevent_free(ssh->early_output);
    }
    *ssh = (struct ssh){.host = ssh->host, .has_greeted = ssh->has_greeted};
}

void ssh_forward(const struct ssh *ssh, int signal)
{
    bufferevent_write(ssh->input, &(uint8_t){(uint8_t)signal}, 1);
}
