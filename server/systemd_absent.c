/* Replaces systemd.c in a build without libsystemd. */
#include <unistd.h>

#include "base/parse.h"
#include "server/systemd.h"

bool systemd_take_sockets(struct server_options *options, struct text *why)
{
    (void)options;
    const char *receiver = parse_env("LISTEN_PID");
    return receiver == NULL || strcmp(receiver, PHRASE("%d", getpid())) != 0 ||
           text_fail(why, "this musterd was built without libsystemd, so it cannot be activated by "
                          "a socket; use --listen, or install the .deb");
}

struct systemd *systemd_start(struct server *server)
{
    (void)server;
    if (parse_env("NOTIFY_SOCKET") != NULL) {
        log_line(LOG_WARNING, "this musterd was built without libsystemd, so it will not report "
                              "that it is ready; give its unit Type=exec and no watchdog");
    }
    return NULL;
}

void systemd_stop(struct systemd *systemd)
{
    (void)systemd;
}
