/* Keeps the session's lease alive with pings, and detects a store that has gone silent. */
#include "link/state.h"

enum {
    HEARTBEATS_PER_LEASE = 3,
    LONGEST_HEARTBEAT_MS = 5000,
    GATEWAY_HEARTBEAT_MS = 1000, /* A gateway has no lease, so these only carry progress. */
    UPLOAD_BYTES = 4096,
};

void link_start_timer(struct link *link, uint32_t ms)
{
    struct timeval delay = clock_timeval(ms);
    if (event_add(&link->timer, &delay) != 0) {
        link_reconnect(link, "was dropped for lack of memory");
    }
}

uint32_t link_heartbeat_ms(const struct link *link)
{
    return link_is_via_gateway(link)
               ? GATEWAY_HEARTBEAT_MS
               : MIN(link->welcome.lease_ms / HEARTBEATS_PER_LEASE + 1, LONGEST_HEARTBEAT_MS);
}

/*
 * Silence is counted in heartbeats, so time in which this process was stopped does not count. Nor
 * does time in which the last ping waits behind an upload that the peer is acknowledging.
 * Successful writes prove nothing, since kernels buffer megabytes for a dead store.
 */
static bool peer_is_silent(struct link *link)
{
    struct stream_traffic now = stream_traffic(link->stream);
    bool uploading = link->last_traffic.queued > UPLOAD_BYTES &&
                     now.delivered > link->last_traffic.delivered + UPLOAD_BYTES;
    bool heard = now.received > link->last_traffic.received;
    link->silent_ms = heard || uploading ? 0 : link->silent_ms + link_heartbeat_ms(link);
    link->last_traffic = now;
    return link->silent_ms >= SHORTEST_SILENCE_MS && !link_is_via_gateway(link);
}

void link_ping(struct link *link)
{
    Wire__Ping ping = WIRE__PING__INIT;
    if (link->handlers.pinging != NULL) {
        link->handlers.pinging(link->owner, &ping);
    }
    uint64_t id = calls_write_untracked(link, REQUEST(PING, ping, &ping));
    /*
     * Only one ping is tracked at a time, because on a slow link its answer may take several
     * heartbeats.
     */
    if (link->renewed_ms == link->asked_ms) {
        link->asked_ms = clock_now_ms();
        link->ping_id = id;
    }
}

void link_send_heartbeat(struct link *link)
{
    if (link->state == LINK_READY) {
        link_ping(link);
        link_start_timer(link, link_heartbeat_ms(link));
    }
}

void link_on_timer(evutil_socket_t fd, short what, void *argument)
{
    (void)fd;
    (void)what;
    struct link *link = argument;
    if (link->state != LINK_READY) {
        link_on_slow_handshake(link);
    } else if (peer_is_silent(link)) {
        link_reset_connection(link, "stopped answering");
    } else {
        link_send_heartbeat(link);
    }
}

void link_on_renewed(struct link *link)
{
    link->renewed_ms = link->asked_ms;
    if (link->handlers.renewed != NULL) {
        link->handlers.renewed(link->owner);
    }
}

uint64_t link_renewed_ms(const struct link *link)
{
    return link->renewed_ms;
}
