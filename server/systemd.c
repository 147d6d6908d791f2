/* Takes sockets from systemd, and sends it the status, readiness and watchdog pings. */
#include "server/systemd.h"

#include <event2/event_struct.h>
#include <systemd/sd-daemon.h>

#include "base/clock.h"

enum {
    REVIEW_MS = 50,
    PINGS_PER_WATCHDOG = 4,
};

struct systemd {
    struct server *server;
    struct event timer;
    struct text said;
    bool said_ready;
    uint64_t ping_interval_ms; /* 0 without a watchdog. */
    uint64_t pinged_ms;
};

bool systemd_take_sockets(struct server_options *options, struct text *why)
{
    char **names = NULL;
    int count = sd_listen_fds_with_names(true, &names);
    if (count < 0) {
        return text_fail(why, "cannot take the sockets of LISTEN_FDS: %s", strerror(-count));
    }
    bool fit = true;
    for (int i = 0; i < count; i++) {
        struct descriptors *fds =
            strcmp(names[i], "http") == 0 ? &options->http_fds : &options->listen_fds;
        fit = fit && fds->count < MOST_LISTENERS;
        if (fit) {
            fds->items[fds->count++] = SD_LISTEN_FDS_START + i;
        }
        free(names[i]);
    }
    free(names);
    return fit || text_fail(why, "pass at most %d sockets of a kind", MOST_LISTENERS);
}

/* Pings come from the loop that serves clients, so they stop when it hangs. */
static void on_review(evutil_socket_t fd, short what, void *argument)
{
    (void)fd;
    (void)what;
    struct systemd *systemd = argument;
    const struct durability *durability = &systemd->server->durability;
    struct text status = {0};
    text_add_printable(&status,
                       durability->service == SERVICE_READY ? "serving" : durability->why.chars);
    if (strcmp(status.chars, systemd->said.chars) != 0) {
        systemd->said = status;
        sd_notifyf(false, "STATUS=%s", status.chars);
    }
    if (!systemd->said_ready && service_is_ready(durability->service)) {
        systemd->said_ready = sd_notify(false, "READY=1") > 0;
    }
    uint64_t now_ms = clock_now_ms();
    if (systemd->ping_interval_ms > 0 && now_ms - systemd->pinged_ms >= systemd->ping_interval_ms) {
        systemd->pinged_ms = now_ms;
        sd_notify(false, "WATCHDOG=1");
    }
}

struct systemd *systemd_start(struct server *server)
{
    struct systemd *systemd = getenv("NOTIFY_SOCKET") != NULL ? calloc(1, sizeof *systemd) : NULL;
    if (systemd == NULL) {
        return NULL;
    }
    uint64_t watchdog_us = 0;
    if (sd_watchdog_enabled(false, &watchdog_us) > 0) {
        systemd->ping_interval_ms = MAX(watchdog_us / 1000 / PINGS_PER_WATCHDOG, 1);
    }
    struct timeval interval = clock_timeval(REVIEW_MS);
    systemd->server = server;
    event_assign(&systemd->timer, server->base, -1, EV_PERSIST, on_review, systemd);
    event_add(&systemd->timer, &interval);
    event_active(&systemd->timer, EV_TIMEOUT, 0);
    return systemd;
}

void systemd_stop(struct systemd *systemd)
{
    if (systemd != NULL) {
        sd_notify(false, "STOPPING=1");
        event_del(&systemd->timer);
        free(systemd);
    }
}
