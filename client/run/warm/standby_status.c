/* Reads the keeper's reports about its standbys, and prints each note once. */
#include "run/warm/standby_status.h"

#include <unistd.h>

#include "base/hash.h"
#include "run/output/say.h"

static void say_once(struct XX, const char *note)
{
    uint64_t hash = hash_bytes(&(struct hash_key){{0}}, note, strlen(note));
    for (size_t i = 0; i < MIN(standby_status->said_count, REMEMBERED_NOTES); i++) {
        if (standby_status->said[i] == hash) {
            return;
        }
    }
    standby_status->said[standby_status->said_count++ % REMEMBERED_NOTES] = hash;
    struct text text = {0};
    text_add_escaped(&text, note, strlen(note));
    say("--warm: %s", text.chars);
}

static void on_readable(evutil_socket_t fd, short what, void *argument)
{
    (void)what;
    struct XX = argument;
    struct standby_report report;
    ssize_t size = 0;
    while ((size = read(fd, &report, sizeof report)) == sizeof report) {
        if (report.note[0] != '\0') {
            say_once(standby_status, report.note);
        }
        if (report.is_warm != standby_status->is_warm) {
            standby_status->is_warm = report.is_warm;
            event_active(standby_status->changed, 0, 0);
        }
    }
    if (size == 0) {
        event_del(&standby_status->readable);
    }
}

void standby_status_watch(struct XX, struct event_base *base, struct event *changed)
{
    if (standby_status->changed != NULL) {
        event_del(&standby_status->readable);
    }
    standby_status->changed = standby_status->fd >= 0 ? changed : NULL;
    if (standby_status->changed != NULL) {
        event_assign(&standby_status->readable, base, standby_status->fd, EV_READ | EV_PERSIST,
                     on_readable, standby_status);
        event_add(&standby_status->readable, NULL);
    }
}
