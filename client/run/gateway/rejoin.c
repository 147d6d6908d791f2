/*
 * With --restart-scope=rank, holds workers' joins from the end of one world until the next forms.
 */
#include "link/timer.h"
#include "run/gateway/native.h"
#include "run/store/requests.h"

static void tell_owner(const struct gateway *gateway)
{
    if (gateway->config.rejoins_changed != NULL) {
        gateway->config.rejoins_changed(gateway->config.owner);
    }
}

void rejoin_forget(struct native_client *native, Wire__Error *error)
{
    Wire__Reply reply = WIRE__REPLY__INIT;
    reply.id = native->join.id;
    reply.error = error;
    if (error != NULL) {
        native_send(native, &reply);
    }
    native->join.id = 0;
    if (native->join.is_held) {
        native->join.is_held = false;
        event_del(&native->join.deadline);
        tell_owner(native->client.gateway);
    }
}

void rejoin_release(struct native_client *native)
{
    Wire__Reply reply = WIRE__REPLY__INIT;
    reply.id = native->join.id;
    reply.join_again = true;
    if (reply.id != 0 && native->client.gateway->world_is_over) {
        native_send(native, &reply);
    }
    rejoin_forget(native, NULL);
}

static void on_deadline(evutil_socket_t fd, short what, void *native)
{
    (void)fd;
    (void)what;
    Wire__Error error = wire_error(WIRE__CODE__TIMEOUT,
                                   "timed out waiting for the job's next generation; `storectl "
                                   "status` says what that waits for, or raise the timeout");
    rejoin_forget(native, &error);
}

static void refuse(struct native_client *native)
{
    Wire__Error error =
        wire_error(WIRE__CODE__ABORTED, "there is no world to rejoin, as the launcher is stopping "
                                        "its workers; save what you need, and exit");
    rejoin_forget(native, &error);
}

void gateway_refuse_rejoins(struct gateway *gateway)
{
    gateway->refuses_rejoins = true;
    LIST_EACH (struct client, client, &gateway->clients, in_gateway) {
        if (client->codec == &NATIVE_CODEC && native_of(client)->join.is_held) {
            refuse(native_of(client));
        }
    }
}

bool rejoin_holds(struct native_client *native, const Wire__Request *request)
{
    struct gateway *gateway = native->client.gateway;
    const Wire__Join *join = request->join;
    if (gateway->config.rejoins_changed == NULL || join->rank == NULL || native->join.id != 0) {
        return false;
    }
    uint32_t threads = MAX(join->threads, 1);
    native->join = (struct join_request){
        .id = request->id,
        .process = join->rank->value / threads,
        .threads = threads,
        .is_rejoin = request->generation != 0,
        .is_held =
            gateway->world_is_over || request->generation == gateway->config.joined->generation,
    };
    if (!native->join.is_held) {
        return false;
    }
    evtimer_assign(&native->join.deadline, gateway->config.base, on_deadline, native);
    if (gateway->refuses_rejoins) {
        refuse(native);
    } else {
        timer_start(&native->join.deadline, request->timeout_ms);
        tell_owner(gateway);
    }
    return true;
}

void rejoin_note_joined(const struct native_client *native)
{
    struct gateway *gateway = native->client.gateway;
    uint32_t local_rank = native->join.process - gateway->config.joined->rank;
    if (gateway->config.rejoins_changed != NULL && local_rank < gateway->config.processes) {
        gateway->workers[local_rank].has_joined = true;
    }
}

bool gateway_has_joined(const struct gateway *gateway, uint32_t local_rank)
{
    return gateway->workers[local_rank].has_joined;
}

void rejoin_adopt_clients(struct gateway *gateway)
{
    LIST_EACH (struct client, client, &gateway->config.predecessor->clients, in_gateway) {
        if (client->rank == NOBODY && native_of(client)->join.id == 0) {
            list_remove(&client->in_gateway);
            list_append(&gateway->clients, &client->in_gateway);
            client->gateway = gateway;
        }
    }
}

enum rejoin_state gateway_rejoin_state(const struct gateway *gateway, uint32_t local_rank)
{
    uint32_t held = 0;
    uint32_t threads = 1;
    bool all_rejoin = true;
    LIST_EACH (struct client, client, &gateway->clients, in_gateway) {
        const struct join_request *join =
            client->codec == &NATIVE_CODEC ? &native_of(client)->join : NULL;
        if (join != NULL && join->is_held &&
            join->process == gateway->config.joined->rank + local_rank) {
            held++;
            threads = join->threads;
            all_rejoin &= join->is_rejoin;
        }
    }
    if (held < threads) {
        return REJOIN_NONE;
    }
    return all_rejoin ? REJOIN_AS_SURVIVOR : REJOIN_AS_NEWCOMER;
}

bool gateway_is_culprit(struct gateway *gateway, uint32_t local_rank)
{
    const Wire__Notice *notice = gateway_notice(gateway);
    struct ranks culprits = ranks_view(notice != NULL ? notice->culprits : NULL);
    uint32_t rank = (gateway->config.joined->rank + local_rank) * gateway->threads;
    bool is_culprit = ranks_index(&culprits, rank) >= 0;
    arena_reset(&gateway->arena);
    return is_culprit;
}

void gateway_end_world(struct gateway *gateway)
{
    const Wire__Notice *notice = gateway_notice(gateway);
    struct text message = {0};
    text_add(&message, "%s; rejoin the job", notice != NULL ? notice->cause : "a rank was lost");
    Wire__Error error = wire_error(WIRE__CODE__PEER_LOST, message.chars);
    error.ranks = notice != NULL ? notice->culprits : NULL;
    Wire__Reply end = WIRE__REPLY__INIT;
    end.error = &error;
    gateway->world_is_over = true;
    gateway_close_tcpstore(gateway);
    LIST_EACH (struct client, client, &gateway->clients, in_gateway) {
        struct native_client *native = native_of(client);
        bool is_attaching = native->join.id != 0 && !native->join.is_held;
        if (is_attaching) {
            rejoin_release(native);
        } else if (client->rank != NOBODY) {
            native_send(native, &end);
        }
        if (is_attaching || client->rank != NOBODY) {
            client_free(client);
        }
    }
    arena_reset(&gateway->arena);
}
