/* Reads the keeper's reports about its standbys, and prints each note once. */
#include "run/warm/standby_status.h"

#include <unistd.h>

#include "base/hash.h"
#include "run/output/say.h"

static void say_once(struct standby_status *status, const char *note)
{
    uint64_t hash = hash_bytes(&(struct hash_key){{0}}, note, strlen(note));
    for (size_t i = 0; i < MIN(status->said_count, REMEMBERED_NOTES); i++) {
        if (status->said[i] == hash) {
            return;
        }
    }
    status->said[status->said_count++ % REMEMBERED_NOTES] = hash;
    struct text text = {0};
    text_add_escaped(&text, note, strlen(note));
    say("--warm: %s", text.chars);
}

static void on_readable(evutil_socket_t fd, short what, void *argument)
{
    (void)what;
    struct standby_status *status = argument;
    struct standby_report report;
    ssize_t size = 0;
    while ((size = read(fd, &report, sizeof report)) == sizeof report) {
        if (report.note[0] != '\0') {
            say_once(status, report.note);
        }
        if (report.is_warm != status->is_warm) {
            status->is_warm = report.is_warm;
            event_active(status->changed, 0, 0);
        }
    }
    if (size == 0) {
        event_del(&status->readable);
    }
}

void standby_status_watch(struct standby_status *status, struct event_base *base,
                          struct event *changed)
{
    if (status->changed != NULL) {
        event_del(&status->readable);
    }
    status->changed = status->fd >= 0 ? changed : NULL;
    if (status->changed != NULL) {
        event_assign(&status->readable, base, status->fd, EV_READ | EV_PERSIST, on_readable,
                     status);
        event_add(&status->readable, NULL);
    }
}
