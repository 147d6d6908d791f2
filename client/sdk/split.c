/* The collectives that make groups. */
#include "sdk/bytes.h"
#include "sdk/collective.h"

struct split_result {
    uint64_t group;
    uint32_t rank, size;
};

static muster_status read_split_result(const Wire__Reply *reply, void *out, muster_error *error)
{
    const Wire__Places *places = reply->places;
    if (places == NULL || places->n_groups != 1 || places->n_ranks != 1 || places->n_sizes != 1 ||
        places->sizes[0] > INT32_MAX ||
        (places->groups[0] != 0 && places->ranks[0] >= places->sizes[0])) {
        return error_bad_reply(error);
    }
    *(struct split_result *)out =
        (struct split_result){places->groups[0], places->ranks[0], places->sizes[0]};
    return MUSTER_OK;
}

static muster_status make_group(muster_group *parent, const Wire__Arrive *arrive,
                                enum group_origin origin, const char *name, int64_t timeout_ms,
                                muster_group **child, muster_error *error)
{
    struct split_result result = {0};
    muster_status status = collective_run(parent, arrive, collective_timeout(parent, timeout_ms),
                                          read_split_result, &result, error);
    if (status != MUSTER_OK || result.group == 0) {
        return status;
    }
    *child = group_new_stored(parent->world, origin, name, result.group, result.rank, result.size);
    return *child != NULL ? MUSTER_OK : error_no_memory(error);
}

muster_status muster_split(muster_group *parent, const char *name, int color, int key,
                           int64_t timeout_ms, muster_group **child, muster_error *error)
{
    *child = NULL;
    Wire__Arrive arrive = collective_start(WIRE__ARRIVE__KIND__SPLIT, name, "split");
    if (color < MUSTER_NO_COLOR) {
        return collective_refuse(parent, &arrive, MUSTER_INVALID, error,
                                 "colour %d is negative; use 0 or more, or -1 for no group", color);
    }
    arrive.n_colors = arrive.n_keys = 1;
    arrive.colors = &color;
    arrive.keys = &key;
    return make_group(parent, &arrive, GROUP_SPLIT,
                      PHRASE("%s/%s[%d]", parent->name, arrive.name, color), timeout_ms, child,
                      error);
}

muster_status muster_split_node(muster_group *parent, const char *name, int64_t timeout_ms,
                                muster_group **child, muster_error *error)
{
    return muster_split(parent, name != NULL ? name : "node", muster_node_rank(parent), 0,
                        timeout_ms, child, error);
}

muster_status muster_shrink(muster_group *group, const char *name, int64_t timeout_ms,
                            muster_group **survivors, muster_error *error)
{
    *survivors = NULL;
    Wire__Arrive arrive = collective_start(WIRE__ARRIVE__KIND__SHRINK, name, "shrink");
    return make_group(group, &arrive, GROUP_SPLIT, PHRASE("%s/survivors", group->name), timeout_ms,
                      survivors, error);
}

/*
 * Collects the usable entries of a caller's list, and fails on the first of the others. A list
 * that is not empty must include the caller.
 */
static muster_status read_list(const muster_group *parent, const int *ranks, size_t count,
                               struct ranks *list, muster_error *error)
{
    bool *seen = calloc(parent->size, sizeof *seen);
    if (seen == NULL) {
        return error_no_memory(error);
    }
    muster_status status = MUSTER_OK;
    for (size_t i = 0; i < count; i++) {
        bool in_range = ranks[i] >= 0 && ranks[i] < muster_size(parent);
        if (in_range && !seen[ranks[i]]) {
            seen[ranks[i]] = true;
            ranks_add(list, (uint32_t)ranks[i]);
        } else if (status == MUSTER_OK && in_range) {
            status = error_set(error, MUSTER_INVALID,
                               "the list has rank %d repeated; name each rank once", ranks[i]);
        } else if (status == MUSTER_OK) {
            status = error_set(error, MUSTER_INVALID,
                               "the list has rank %d, which is out of range; give 0 to %d",
                               ranks[i], muster_size(parent) - 1);
        }
    }
    if (status == MUSTER_OK && count > 0 && !seen[parent->rank]) {
        status = error_set(
            error, MUSTER_INVALID,
            "the list [%s] does not include the caller, rank %u; each rank passes its own group",
            RANK_LIST(list), parent->rank);
    }
    free(seen);
    return list->incomplete ? error_no_memory(error) : status;
}

muster_status muster_split_ranks(muster_group *parent, const char *name, const int *ranks,
                                 size_t count, int64_t timeout_ms, muster_group **child,
                                 muster_error *error)
{
    *child = NULL;
    Wire__Arrive arrive = collective_start(WIRE__ARRIVE__KIND__SPLIT_RANKS, name, "split");
    struct ranks list = {0};
    muster_error cause;
    muster_status status = read_list(parent, ranks, count, &list, &cause);
    Wire__Ranks wire = wire_ranks(&list);
    struct blob *encoded = message_encode(&wire.base);
    ranks_free(&list);
    if (status != MUSTER_OK || encoded == NULL) {
        blob_drop(encoded);
        status = status != MUSTER_OK ? status : error_no_memory(&cause);
        return collective_refuse(parent, &arrive, status, error, "%s", cause.message);
    }
    ProtobufCBinaryData payload = wire_bytes(encoded->data, encoded->size);
    arrive.n_payloads = 1;
    arrive.payloads = &payload;
    status = make_group(parent, &arrive, GROUP_SPLIT,
                        PHRASE("%s/%s[%d]", parent->name, arrive.name, count > 0 ? ranks[0] : 0),
                        timeout_ms, child, error);
    blob_drop(encoded);
    return status;
}

/* Fails a creation for the usable ranks of a faulty list, so that they are not left waiting. */
static muster_status refuse_creation(muster_group *parent, const char *name,
                                     const struct ranks *list, const muster_error *cause,
                                     muster_error *error)
{
    muster_group *members = NULL;
    if (list->incomplete || group_select(parent, list, name, &members, NULL) != MUSTER_OK) {
        return error_copy(error, cause);
    }
    Wire__Arrive arrive = collective_start(WIRE__ARRIVE__KIND__CREATE, name, NULL);
    collective_refuse(members, &arrive, cause->status, error, "%s", cause->message);
    group_destroy(members);
    return cause->status;
}

void group_fail_create(muster_group *parent, const char *name, const int *ranks, size_t count,
                       const muster_error *cause)
{
    struct ranks list = {0};
    read_list(parent, ranks, count, &list, NULL);
    refuse_creation(parent, name, &list, cause, NULL);
    ranks_free(&list);
}

muster_status muster_group_create(muster_group *parent, const char *name, const int *ranks,
                                  size_t count, int64_t timeout_ms, muster_group **group,
                                  muster_error *error)
{
    *group = NULL;
    if (name == NULL || name[0] == '\0' || count == 0) {
        return error_set(error, MUSTER_INVALID, "a named group needs a name and at least one rank");
    }
    struct ranks list = {0};
    muster_error cause;
    muster_group *members = NULL;
    muster_status status = read_list(parent, ranks, count, &list, &cause) == MUSTER_OK
                               ? group_select(parent, &list, name, &members, error)
                               : refuse_creation(parent, name, &list, &cause, error);
    ranks_free(&list);
    if (members != NULL) {
        Wire__Arrive arrive = collective_start(WIRE__ARRIVE__KIND__CREATE, name, NULL);
        status = make_group(members, &arrive, GROUP_NAMED, name, timeout_ms, group, error);
        group_destroy(members);
    }
    return status;
}
