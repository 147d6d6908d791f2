/* Holds the table of collectives, and implements those that move data. */
#include "server/core/groups/collective.h"

#include <inttypes.h>

#include "server/core/groups/split.h"
#include "server/core/job.h"
#include "server/core/status/diagnosis.h"

enum shape {
    SHAPE_PLAIN,
    SHAPE_PAYLOAD_EACH,
    SHAPE_OFFERS,
    SHAPE_COLORS,
};

struct kind {
    const char *name;
    enum shape shape;
    bool (*gather)(struct instance *instance, const Wire__Arrive *arrive, struct outcome **failure);
    struct outcome *(*conclude)(struct instance *instance);
};

/* Keeps the payloads under the given numbers. */
static bool keep_payloads(struct instance *instance, const Wire__Arrive *arrive,
                          const uint32_t *numbers, struct outcome **failure)
{
    const struct core_limits *limits = &instance->channel->generation->job->core->config.limits;
    for (size_t i = 0; i < arrive->n_payloads; i++) {
        size_t size = arrive->payloads[i].len;
        if (size > limits->value_bytes) {
            *failure = diagnose_fault(instance, arrive->ranks[numbers == arrive->ranks ? i : 0],
                                      PHRASE("its data is %zu bytes but the limit is %" PRIu64
                                             "; send less or raise the store's --max-value-bytes",
                                             size, limits->value_bytes));
            return false;
        }
        const struct slots *offered = &instance->offered;
        if (offered->size + size + offered->count * sizeof(struct slot) > limits->reply_bytes) {
            *failure = outcome_failure(WIRE__CODE__TOO_LARGE, NULL,
                                       "%s gathers more than the limit of %" PRIu64
                                       " bytes; send less or raise the store's --max-reply-bytes",
                                       INSTANCE(instance), limits->reply_bytes);
            return false;
        }
        if (!slots_add(&instance->offered, numbers[i], arrive->payloads[i])) {
            return false;
        }
    }
    return true;
}

static bool gather_offers(struct instance *instance, const Wire__Arrive *arrive,
                          struct outcome **failure)
{
    return keep_payloads(instance, arrive, arrive->offers, failure);
}

static bool gather_payloads(struct instance *instance, const Wire__Arrive *arrive,
                            struct outcome **failure)
{
    return keep_payloads(instance, arrive, arrive->ranks, failure);
}

static struct outcome *conclude_barrier(struct instance *instance)
{
    return outcome_share(instance->channel->generation->job->core->empty);
}

static struct outcome *conclude_broadcast(struct instance *instance)
{
    if (instance->offered.count != 1) {
        return outcome_failure(WIRE__CODE__MISMATCH, NULL, "%s had %zu roots, not one",
                               INSTANCE(instance), instance->offered.count);
    }
    ProtobufCBinaryData value = slots_value(&instance->offered, instance->offered.items);
    return OUTCOME(.n_values = 1, .values = &value);
}

static struct outcome *conclude_allgather(struct instance *instance)
{
    struct slots *slots = &instance->offered;
    Wire__Reply reply = WIRE__REPLY__INIT;
    reply.data.data = malloc(slots->size + 1);
    reply.sizes = malloc(slots->count * sizeof *reply.sizes);
    struct outcome *outcome = NULL;
    if (reply.data.data != NULL && reply.sizes != NULL) {
        slots_sort(slots);
        for (size_t i = 0; i < slots->count; i++) {
            ProtobufCBinaryData value = slots_value(slots, &slots->items[i]);
            memcpy(reply.data.data + reply.data.len, value.data, value.len);
            reply.data.len += value.len;
            reply.sizes[i] = (uint32_t)value.len;
            reply.n_sizes = reply.sizes[i] != reply.sizes[0] ? slots->count : reply.n_sizes;
        }
        outcome = outcome_of(&reply);
    }
    free(reply.data.data);
    free(reply.sizes);
    return outcome;
}

static struct outcome *conclude_exchange(struct instance *instance)
{
    struct slots *slots = &instance->offered;
    slots_sort(slots);
    for (size_t i = 1; i < slots->count; i++) {
        if (slots->items[i].number == slots->items[i - 1].number) {
            return outcome_failure(WIRE__CODE__MISMATCH, NULL,
                                   "two members of %s offered slot %u; they disagree on who leads",
                                   INSTANCE(instance), slots->items[i].number);
        }
    }
    return outcome_of_slots(slots);
}

static struct outcome *conclude_mesh(struct instance *instance)
{
    const struct channel *channel = instance->channel;
    mesh_record(channel->generation, instance->terms, channel->label, channel->members,
                channel->size);
    return conclude_exchange(instance);
}

static const struct kind KINDS[] = {
    [WIRE__ARRIVE__KIND__BARRIER] = {"barrier", SHAPE_PLAIN, NULL, conclude_barrier},
    [WIRE__ARRIVE__KIND__BROADCAST] = {"broadcast", SHAPE_OFFERS, gather_offers,
                                       conclude_broadcast},
    [WIRE__ARRIVE__KIND__ALLGATHER] = {"allgather", SHAPE_PAYLOAD_EACH, gather_payloads,
                                       conclude_allgather},
    [WIRE__ARRIVE__KIND__EXCHANGE] = {"exchange", SHAPE_OFFERS, gather_offers, conclude_exchange},
    [WIRE__ARRIVE__KIND__MESH] = {"mesh", SHAPE_OFFERS, gather_offers, conclude_mesh},
    [WIRE__ARRIVE__KIND__SPLIT] = {"split", SHAPE_COLORS, split_gather_colors, split_conclude},
    [WIRE__ARRIVE__KIND__SPLIT_RANKS] = {"list split", SHAPE_PAYLOAD_EACH, split_gather_lists,
                                         split_conclude},
    [WIRE__ARRIVE__KIND__SHRINK] = {"shrink", SHAPE_PLAIN, NULL, split_conclude_shrink},
    [WIRE__ARRIVE__KIND__CREATE] = {"group creation", SHAPE_PLAIN, NULL, split_conclude_create},
};

const char *collective_name(Wire__Arrive__Kind kind)
{
    return (size_t)kind < LENGTH(KINDS) ? KINDS[kind].name : NULL;
}

bool collective_is_well_formed(const Wire__Arrive *arrive)
{
    switch (KINDS[arrive->kind].shape) {
    case SHAPE_PAYLOAD_EACH:
        return arrive->n_payloads == arrive->n_ranks;
    case SHAPE_OFFERS:
        return arrive->n_payloads == arrive->n_offers;
    case SHAPE_COLORS:
        return arrive->n_colors == arrive->n_ranks && arrive->n_keys == arrive->n_ranks;
    default:
        return true;
    }
}

bool collective_gather(struct instance *instance, const Wire__Arrive *arrive,
                       struct outcome **failure)
{
    return KINDS[instance->kind].gather == NULL ||
           KINDS[instance->kind].gather(instance, arrive, failure);
}

struct outcome *collective_conclude(struct instance *instance)
{
    return KINDS[instance->kind].conclude(instance);
}
