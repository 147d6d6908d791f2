/*
 * Logs in to all hosts, then starts their launchers and waits for them. Restarts, spares and
 * verdicts are the launchers' business. We only stop those that could wait for nothing but a
 * timeout.
 */
#include "run/hostfile/hostfile.h"

#include <assert.h>
#include <stdlib.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include "link/timer.h"
#include "proto/socket.h"
#include "proto/stream.h"
#include "run/hostfile/ssh.h"
#include "run/os/process.h"
#include "run/output/say.h"

enum {
    MOST_LOGINS = 8, /* The most at once. A jump host's sshd drops logins beyond MaxStartups, 10. */
    SSH_FAILED = 255,
    EXIT_GRACE_MS = 3000, /* How long launchers get to end by themselves. */
};

enum phase {
    LOGGING_IN,
    RUNNING,
    OVER,     /* The job has ended, or cannot go on. The timer leads to STOPPING. */
    STOPPING, /* The launchers have had a signal. The timer leads to CUT_OFF. */
    CUT_OFF,  /* Every ssh has been killed. The timer gives up on our own output. */
    PHASES
};

struct hostfile_job {
    struct remote_plan plan;
    struct event_base *base;
    struct ssh *sshs;          /* One for each host. */
    size_t dialled, ended;     /* How many of `sshs` have been started, and have ended. */
    const struct ssh *hosting; /* The host that runs the private store, if that is known. */
    enum phase phase;
    bool signalled;
    int exit_code;
    struct text last_loss;
    struct event signals, timer;
};

#define EACH_LIVE(ssh, job)                                                                        \
    for (struct ssh *ssh = (job)->sshs; ssh < (job)->sshs + (job)->dialled; ssh++)                 \
        if (ssh->pid != 0)

static void set_phase(struct hostfile_job *job, enum phase next)
{
    static const bool ALLOWED[PHASES][PHASES] = {
        [LOGGING_IN] = {[RUNNING] = true, [CUT_OFF] = true},
        [RUNNING] = {[OVER] = true, [STOPPING] = true},
        [OVER] = {[STOPPING] = true},
        [STOPPING] = {[CUT_OFF] = true},
    };
    assert(ALLOWED[job->phase][next]);
    job->phase = next;
}

static void end_if_done(const struct hostfile_job *job)
{
    if (job->phase >= OVER && job->ended == job->dialled && sinks_empty()) {
        event_base_loopbreak(job->base);
    }
}

/* Kills every ssh. A host that still runs a launcher stops it when its connection closes. */
static void cut_off(struct hostfile_job *job)
{
    EACH_LIVE (ssh, job) {
        if (job->phase == STOPPING) {
            say("%s has not ended, so its connection is closed", ssh->host->name.chars);
        }
        kill(ssh->pid, SIGKILL);
    }
    set_phase(job, CUT_OFF);
    timer_start(&job->timer, EXIT_GRACE_MS);
}

static void fail(struct hostfile_job *job, const char *why)
{
    say("%s", why);
    job->exit_code = EXIT_FAILURE;
    cut_off(job);
}

static void forward(const struct hostfile_job *job, int signal)
{
    EACH_LIVE (ssh, job) {
        ssh_forward(ssh, signal);
    }
}

/* A launcher waits a grace period for its workers, and at most another for other nodes. */
static void stop(struct hostfile_job *job, int signal)
{
    forward(job, signal);
    set_phase(job, STOPPING);
    uint64_t wait_ms = 2 * (uint64_t)job->plan.options->grace_ms + EXIT_GRACE_MS;
    timer_start(&job->timer, (uint32_t)MIN(wait_ms, UINT32_MAX));
}

/* ---- Starting ---- */

/*
 * If the first host is this machine, uses the address that the others saw, as its name may mean
 * nothing to them.
 */
static struct address find_endpoint(const struct hostfile_job *job, const struct ssh *first)
{
    if (host_is_local(first->host)) {
        EACH_LIVE (ssh, job) {
            if (ssh->greeting.client.name[0] != '\0') {
                struct address endpoint = ssh->greeting.client;
                endpoint.port = first->greeting.endpoint.port;
                return endpoint;
            }
        }
    }
    return first->greeting.endpoint;
}

static void start_launchers(struct hostfile_job *job)
{
    const struct ssh *first = job->sshs;
    while (first->pid == 0) {
        first++;
    }
    struct address endpoint = find_endpoint(job, first);
    EACH_LIVE (ssh, job) {
        if (!remote_plan_write(&job->plan, (size_t)(ssh - job->sshs), &endpoint,
                               bufferevent_get_output(ssh->input))) {
            fail(job, "out of memory");
            return;
        }
    }
    bool is_first = job->plan.needs_endpoint && job->plan.options->master_addr == NULL;
    job->hosting = is_first ? first : NULL;
    set_phase(job, RUNNING);
}

static void on_greeted(void *job);

static void log_in(struct hostfile_job *job)
{
    const struct hosts *hosts = &job->plan.hosts;
    size_t logins = 0;
    EACH_LIVE (ssh, job) {
        logins += ssh->has_greeted ? 0 : 1;
    }
    for (; job->phase == LOGGING_IN && logins < MOST_LOGINS && job->dialled < hosts->count;
         logins++) {
        struct ssh *ssh = &job->sshs[job->dialled];
        *ssh =
            (struct ssh){.host = &hosts->items[job->dialled], .greeted = on_greeted, .owner = job};
        struct text why;
        if (ssh_start(ssh, job->base, &job->plan, &why)) {
            job->dialled++;
        } else {
            ssh_close(ssh);
            fail(job, why.chars);
        }
    }
    if (job->phase == LOGGING_IN && logins == 0) {
        start_launchers(job);
    }
}

static void on_greeted(void *job)
{
    log_in(job);
}

/* ---- Hosts that end ---- */

static size_t hosts_left(const struct hostfile_job *job)
{
    return job->plan.hosts.count - job->ended;
}

static void on_login_failed(struct hostfile_job *job, const struct host *host, int code)
{
    const char *name = host->name.chars;
    if (code == SSH_FAILED) {
        say("cannot reach %s; check that `ssh %s%s true` works without a prompt", name,
            host->port != 0 ? PHRASE("-p %d ", host->port) : "", name);
    } else {
        say("cannot start muster-run on %s; every host needs this release at %s", name,
            QUOTED(job->plan.launcher));
    }
    if (hosts_left(job) < job->plan.min_nodes) {
        fail(job, PHRASE("the job needs %u host%s, so it was not started", job->plan.min_nodes,
                         PLURAL(job->plan.min_nodes)));
    } else {
        log_in(job);
    }
}

/* A launcher exits 0 only once the whole job has succeeded. Other codes may be its node's own. */
static void on_launcher_ended(struct hostfile_job *job, const struct ssh *ssh, int code)
{
    text_fail(&job->last_loss, "the launcher on %s%s ended with code %d", ssh->host->name.chars,
              code == SSH_FAILED ? ", or ssh to it," : "", code);
    if (code != SSH_FAILED || job->exit_code == 0 || ssh == job->hosting) {
        job->exit_code = code;
    }
    size_t needed = job->plan.options->keep_survivors ? 1 : job->plan.min_nodes;
    if (code == 0 || ssh == job->hosting || hosts_left(job) < needed) {
        set_phase(job, OVER);
        timer_start(&job->timer, EXIT_GRACE_MS);
    }
    if (code == SSH_FAILED) {
        say("%s", job->last_loss.chars);
    }
}

static void reap(struct hostfile_job *job)
{
    EACH_LIVE (ssh, job) {
        int status = 0;
        if (waitpid(ssh->pid, &status, WNOHANG) == 0) {
            continue;
        }
        int code = WIFEXITED(status) ? WEXITSTATUS(status) : SSH_FAILED;
        ssh_close(ssh);
        job->ended++;
        if (job->phase == LOGGING_IN) {
            on_login_failed(job, ssh->host, code);
        } else if (job->phase == RUNNING) {
            on_launcher_ended(job, ssh, code);
        } else if (job->phase == OVER && code == 0) {
            job->exit_code = 0; /* The host that ended first was lost after its work was done. */
        }
    }
}

/* ---- The loop ---- */

static void on_timer(evutil_socket_t fd, short what, void *argument)
{
    (void)fd;
    (void)what;
    struct hostfile_job *job = argument;
    if (!job->signalled && !sinks_empty()) {
        /* The hosts may be blocked because our output is. */
        timer_start(&job->timer, EXIT_GRACE_MS);
    } else if (job->phase == OVER) {
        say("stopping the other hosts, as %s", job->last_loss.chars);
        stop(job, SIGTERM);
    } else if (job->phase == STOPPING) {
        cut_off(job);
    } else {
        event_base_loopbreak(job->base);
    }
}

static void on_terminating_signal(struct hostfile_job *job, int signal)
{
    if (job->phase <= RUNNING) {
        job->exit_code = 128 + signal;
    }
    if (job->phase == LOGGING_IN) {
        cut_off(job);
    } else if (job->phase < STOPPING) {
        stop(job, signal);
    } else if (job->phase == STOPPING && signal == SIGINT) {
        forward(job, signal); /* A second Ctrl-C kills the workers at once. */
        timer_start(&job->timer, EXIT_GRACE_MS);
    }
    job->signalled = true;
}

static void on_signal(evutil_socket_t fd, short what, void *argument)
{
    (void)what;
    struct hostfile_job *job = argument;
    struct signalfd_siginfo info;
    while (read(fd, &info, sizeof info) == sizeof info) {
        int signal = (int)info.ssi_signo;
        if (signal == SIGCHLD) {
            reap(job);
        } else if (signal != SIGUSR1 && signal != SIGUSR2) {
            on_terminating_signal(job, signal);
        } else if (job->phase != LOGGING_IN) {
            forward(job, signal);
        }
    }
    end_if_done(job);
}

static void on_drained(void *owner)
{
    const struct hostfile_job *job = owner;
    EACH_LIVE (ssh, job) {
        output_resume(ssh->output);
        output_resume(ssh->errors);
    }
    end_if_done(job);
}

static void run(struct hostfile_job *job)
{
    int signals = process_open_signals(&job->plan.options->terminating);
    event_assign(&job->signals, job->base, signals, EV_READ | EV_PERSIST, on_signal, job);
    evtimer_assign(&job->timer, job->base, on_timer, job);
    if (event_add(&job->signals, NULL) != 0 || !sinks_start(job->base, on_drained, job)) {
        fail(job, "out of memory, threads or file descriptors");
    }
    log_in(job);
    event_base_dispatch(job->base);
    sinks_stop();
    event_del(&job->timer);
    event_del(&job->signals);
    close(signals);
}

int hostfile_run(const struct options *options)
{
    struct hostfile_job job = {0};
    struct text why;
    if (!remote_plan_prepare(&job.plan, options, &why)) {
        say("%s", why.chars);
        remote_plan_free(&job.plan);
        return EXIT_USAGE;
    }
    socket_raise_limit();
    setenv("SSH_ASKPASS_REQUIRE", "never", 1); /* BatchMode does not reach a jump host's ssh. */
    job.sshs = calloc(job.plan.hosts.count, sizeof *job.sshs);
    job.base = job.sshs != NULL ? loop_new() : NULL;
    if (job.base != NULL) {
        run(&job);
        event_base_free(job.base);
    } else {
        say("out of memory or file descriptors");
        job.exit_code = EXIT_FAILURE;
    }
    free(job.sshs);
    remote_plan_free(&job.plan);
    return job.exit_code;
}
