/* Charges peers for their buffers, dismisses them, and picks the next reply to send. */
#include "server/core/peer.h"

#include "server/core/job.h"

static void queue_last_reply(struct core *core, struct peer *peer, struct outcome *last_reply)
{
    peer->dismissed = true;
    peer->last_reply = last_reply != NULL ? blob_share(last_reply->body) : NULL;
    /* Peers that wait for no commit go to the front. */
    list_append(peer->ticket != 0 ? &core->dismissed : core->dismissed.next, &peer->in_dismissed);
    outcome_drop(last_reply);
}

void peer_refuse(struct core *core, struct peer *peer, struct outcome *last_reply)
{
    peer->ticket = writeback_ticket(&core->writeback);
    queue_last_reply(core, peer, last_reply);
}

void peer_dismiss(struct core *core, struct peer *peer, struct outcome *last_reply)
{
    if (peer->dismissed) {
        outcome_drop(last_reply);
        return;
    }
    if (peer->session != NULL) {
        session_detach(peer->session);
    }
    queue_last_reply(core, peer, last_reply);
}

void core_dismiss(struct core *core, struct peer *peer, Wire__Code code, const char *message)
{
    peer_dismiss(core, peer, outcome_failure(code, NULL, "%s", message));
}

void core_charge_buffers(struct core *core, struct peer *peer, size_t bytes)
{
    if (bytes == peer->buffers.bytes || peer->dismissed) {
        return;
    }
    bool known = peer->session != NULL;
    bool grown = bytes > peer->buffers.bytes;
    struct budget *budget = known ? peer->session->budget : &core->handshake_budget;
    charge_set(&peer->buffers, budget->memory, bytes);
    struct text why;
    if (grown &&
        !budget_check_memory(budget, 0, known ? SHARE_HARD_LIMIT : SHARE_HANDSHAKES, &why)) {
        core_dismiss(core, peer, known ? WIRE__CODE__TOO_LARGE : WIRE__CODE__UNAVAILABLE,
                     why.chars);
    }
}

const char *core_job_of(const struct peer *peer)
{
    return peer->session != NULL ? wire_string(peer->session->budget->job) : NULL;
}

void core_disconnect(struct core *core, struct peer *peer)
{
    (void)core;
    charge_clear(&peer->buffers);
    if (peer->session != NULL) {
        session_detach(peer->session);
    }
    if (peer->dismissed) {
        list_remove(&peer->in_dismissed);
        blob_drop(peer->last_reply);
    }
    *peer = (struct peer){0};
}

bool core_next_reply(struct core *core, struct core_reply *reply)
{
    struct peer *peer = LIST_FRONT(&core->dismissed, struct peer, in_dismissed);
    if (peer == NULL || !writeback_allows(&core->writeback, peer->ticket)) {
        return outbox_take(core, reply);
    }
    *reply = (struct core_reply){.peer = peer, .body = peer->last_reply, .last = true};
    peer->last_reply = NULL;
    list_remove(&peer->in_dismissed);
    return true;
}

/*
 * Returns whether a notice is due at the end of the turn. A failure that the notice explains must
 * not overtake it.
 */
static bool awaits_news(const struct session *session)
{
    const struct generation *generation = session->job != NULL ? session->job->generation : NULL;
    return generation != NULL && generation->notice_due;
}

bool core_next_reply_to(struct peer *peer, struct core_reply *reply)
{
    return peer->session != NULL && !awaits_news(peer->session) &&
           outbox_take_for(peer->session, reply);
}
