/* Implements muster/coordination.h: roles, ordered sections, abort, health and progress. */
#include "sdk/collective.h"

bool muster_is_master(const muster_group *group)
{
    return group->rank == 0;
}

bool muster_is_last(const muster_group *group)
{
    return group->rank == group->size - 1;
}

bool muster_is_node_master(const muster_group *group)
{
    return muster_local_rank(group) == 0;
}

PRINTF_LIKE(2, 0) static int print(FILE *file, const char *format, va_list arguments)
{
    int length = vfprintf(file, format, arguments);
    return fflush(file) == 0 ? length : -1;
}

int muster_print_on_master(const muster_group *group, FILE *file, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    int length = muster_is_master(group) ? print(file, format, arguments) : 0;
    va_end(arguments);
    return length;
}

int muster_print_on_node_master(const muster_group *group, FILE *file, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    int length = muster_is_node_master(group) ? print(file, format, arguments) : 0;
    va_end(arguments);
    return length;
}

static bool goes_first(const muster_group *group, int first)
{
    return first == MUSTER_NODE_MASTERS ? muster_is_node_master(group)
                                        : first == muster_rank(group);
}

static muster_status pass_priority(muster_group *group, const char *name, int first,
                                   const char *failure, int64_t timeout_ms, muster_error *error)
{
    Wire__Arrive arrive = collective_start(WIRE__ARRIVE__KIND__BARRIER, name, "priority");
    if (first < MUSTER_NODE_MASTERS || first >= muster_size(group)) {
        return collective_refuse(group, &arrive, MUSTER_INVALID, error,
                                 "rank %d cannot go first, as it is out of range; give 0 to %d",
                                 first, muster_size(group) - 1);
    }
    struct phrase terms = first == MUSTER_NODE_MASTERS ? phrase_of("node masters first")
                                                       : phrase_of("rank %d first", first);
    arrive.terms = terms.chars;
    if (failure != NULL) {
        arrive.failure = wire_string(failure[0] != '\0' ? failure : "its section failed");
    }
    return collective_run(group, &arrive, collective_timeout(group, timeout_ms), NULL, NULL, error);
}

muster_status muster_priority_begin(muster_group *group, const char *name, int first,
                                    int64_t timeout_ms, muster_error *error)
{
    return goes_first(group, first) ? MUSTER_OK
                                    : pass_priority(group, name, first, NULL, timeout_ms, error);
}

muster_status muster_priority_end(muster_group *group, const char *name, int first,
                                  const char *failure, int64_t timeout_ms, muster_error *error)
{
    return goes_first(group, first) ? pass_priority(group, name, first, failure, timeout_ms, error)
                                    : MUSTER_OK;
}

muster_status muster_abort(muster_group *group, const char *message, muster_error *error)
{
    struct world *world = group->world;
    Wire__Index asker = WIRE__INDEX__INIT;
    asker.value = world->group.rank;
    Wire__Abort abort = WIRE__ABORT__INIT;
    abort.message = wire_string(message);
    Wire__Request request = world_request(world, WIRE__REQUEST__OP_ABORT, world->timeout_ms);
    request.asker = &asker;
    request.abort = &abort;
    return io_call(world->io, NULL, &request, NULL, NULL, error);
}

static muster_status refuse_inherited(const muster_group *group, muster_error *error)
{
    return group_is_inherited(group)
               ? error_set(error, MUSTER_INVALID,
                           "this handle was made before a fork and belongs to the parent")
               : MUSTER_OK;
}

muster_status muster_health(muster_group *group, muster_error *error)
{
    struct health *health = &group->world->health;
    muster_status status = refuse_inherited(group, error);
    if (status != MUSTER_OK || health_check(health, NULL, NULL) == MUSTER_OK) {
        return status;
    }
    /* Only a loss makes it worth fetching the members. */
    const struct ranks *members = NULL;
    if (health_check(health, NULL, NULL) == MUSTER_PEER_LOST) {
        status = group_members(group, &members, error);
    }
    return status != MUSTER_OK ? status : health_check(health, members, error);
}

muster_status muster_on_alarm(muster_group *group, muster_alarm_callback *callback, void *context,
                              muster_error *error)
{
    muster_status status = refuse_inherited(group, error);
    return status != MUSTER_OK
               ? status
               : health_set_callback(&group->world->health, callback, context, error);
}

int muster_alarm_fd(const muster_group *group)
{
    return group->world->health.fd;
}

void muster_progress(muster_group *group, uint64_t progress)
{
    atomic_store(&group->world->progress, progress);
}
