#include "run/warm/warmth.h"

#include <unistd.h>

#include "base/hash.h"
#include "run/output/say.h"

static void say_once(struct warmth *warmth, const char *note)
{
    uint64_t hash = hash_bytes(&(struct hash_key){{0}}, note, strlen(note));
    for (size_t i = 0; i < MIN(warmth->said_count, REMEMBERED_NOTES); i++) {
        if (warmth->said[i] == hash) {
            return;
        }
    }
    warmth->said[warmth->said_count++ % REMEMBERED_NOTES] = hash;
    struct text text = {0};
    text_add_escaped(&text, note, strlen(note));
    say("--warm: %s", text.chars);
}

static void on_readable(evutil_socket_t fd, short what, void *argument)
{
    (void)what;
    struct warmth *warmth = argument;
    struct warmth_report report;
    ssize_t size = 0;
    while ((size = read(fd, &report, sizeof report)) == sizeof report) {
        if (report.note[0] != '\0') {
            say_once(warmth, report.note);
        }
        if (report.is_warm != warmth->is_warm) {
            warmth->is_warm = report.is_warm;
            event_active(warmth->changed, 0, 0);
        }
    }
    if (size == 0) {
        event_del(&warmth->readable);
    }
}

void warmth_watch(struct warmth *warmth, struct event_base *base, struct event *changed)
{
    if (warmth->changed != NULL) {
        event_del(&warmth->readable);
    }
    warmth->changed = warmth->fd >= 0 ? changed : NULL;
    if (warmth->changed != NULL) {
        event_assign(&warmth->readable, base, warmth->fd, EV_READ | EV_PERSIST, on_readable,
                     warmth);
        event_add(&warmth->readable, NULL);
    }
}
