/* Runs musterd as a systemd service, with socket activation, readiness and the watchdog. */
#pragma once

#include "server/net/server.h"
#include "server/options.h"

/* Adds the sockets that systemd passed. One named "http" is for --http, any other for --listen. */
bool systemd_take_sockets(struct server_options *options, struct text *why);

struct systemd;

/* Reports from the server's loop. NULL if there is nobody to report to, or no memory. */
struct systemd *systemd_start(struct server *server);

/* Accepts NULL. */
void systemd_stop(struct systemd *systemd);
