#include "tests/unit/model.h"

#include "tests/support/messages.h"

/* Further behind than this, a latecomer may get an earlier failure's words. */
enum {
    WORDED_APART = 16
};

struct model_instance {
    struct model_instance *next;
    uint32_t number;
    uint32_t arrived; /* A bit for each rank. */
    const Wire__Reply *outcome;
};

/* Unlike the core's, it forgets nothing. */
struct model_channel {
    struct model_channel *next;
    struct model_group_ref group_ref;
    const char *name;
    struct model_instance first;
    struct model_instance *due[LARGEST_WORLD];
};

/* What is known of an arrival in flight. */
struct model_arrival {
    struct model_arrival *next_answered;
    struct model_generation *generation;
    struct model_group_ref group_ref;
    const Wire__Request *request;
    const Wire__Reply *reply;
    struct model_instance *instance; /* NULL until it is known to have been counted. */
};

static uint32_t bits(uint32_t first, uint32_t count)
{
    return ((1U << count) - 1) << first;
}

static void size_world(struct model_generation *generation, uint32_t size)
{
    struct model_group *world = &generation->groups[0];
    *world = (struct model_group){.size = size, .known = bits(0, size)};
    for (uint32_t rank = 0; rank < size; rank++) {
        world->members[rank] = rank;
    }
}

static void check_ranks(struct model *model)
{
    const struct model_generation *latest = model->latest;
    CHECK(&model->swarm,
          latest == NULL || model->swarm.starved || latest->seated == bits(0, latest->processes));
}

static void on_joined(struct model *model, struct model_participant *participant,
                      const Wire__Join *join, const Wire__Joined *joined)
{
    struct swarm *swarm = &model->swarm;
    CHECK(swarm, joined->world_size >= 1 && joined->world_size <= LARGEST_WORLD);
    if (model->latest == NULL || model->latest->id != joined->generation) {
        check_ranks(model);
        model->latest = swarm_alloc(swarm, sizeof *model->latest);
        model->latest->id = joined->generation;
        model->latest->processes = joined->world_size;
        model->latest->threads = 1;
        model->latest->group_count = 1;
        size_world(model->latest, joined->world_size);
    }
    CHECK(swarm, joined->world_size == model->latest->processes);
    CHECK(swarm, (model->latest->seated & bits(joined->rank, join->count)) == 0);
    CHECK(swarm, join->launcher != NULL || join->rank == NULL || joined->rank == join->rank->value);
    CHECK(swarm, joined->local_rank + join->count <= joined->local_size);
    model->latest->seated |= bits(joined->rank, join->count);
    *participant = (struct model_participant){model->latest, joined->rank, join->count};
}

static void note_places(struct swarm *swarm, const struct model_arrival *arrival)
{
    const Wire__Arrive *arrive = arrival->request->arrive;
    const Wire__Places *places = arrival->reply->places;
    struct model_generation *generation = arrival->generation;
    for (size_t i = 0; i < places->n_groups; i++) {
        uint64_t id = places->groups[i];
        if (id == 0 || id >= MOST_GROUPS) {
            continue;
        }
        struct model_group *group = &generation->groups[id];
        CHECK(swarm, places->n_groups == arrive->n_ranks && places->ranks[i] < places->sizes[i]);
        CHECK(swarm, group->size == 0 || group->size == places->sizes[i]);
        CHECK(swarm, (group->known & bits(places->ranks[i], 1)) == 0);
        group->size = places->sizes[i];
        group->known |= bits(places->ranks[i], 1);
        group->members[places->ranks[i]] = arrival->group_ref.members[arrive->ranks[i]];
        generation->group_count = MAX(generation->group_count, id + 1);
    }
}

static void check_success(struct swarm *swarm, const struct model_arrival *arrival)
{
    const Wire__Reply *reply = arrival->reply;
    Wire__Arrive__Kind kind = arrival->request->arrive->kind;
    uint32_t size = arrival->group_ref.size;
    CHECK(swarm, kind == WIRE__ARRIVE__KIND__SHRINK || arrival->instance->arrived == bits(0, size));
    for (uint32_t rank = 0; rank < size && kind == WIRE__ARRIVE__KIND__ALLGATHER; rank++) {
        CHECK(swarm, reply->data.len == size && reply->data.data[rank] == rank);
    }
    if (kind == WIRE__ARRIVE__KIND__BROADCAST) {
        CHECK(swarm, reply->n_values == 1 && reply->values[0].data[0] == 0);
    }
    for (size_t i = 0; i < reply->n_slots; i++) {
        CHECK(swarm, reply->values[i].data[0] == reply->slots[i]);
    }
}

void model_check(struct model *model)
{
    check_ranks(model);
    for (; model->answered != NULL; model->answered = model->answered->next_answered) {
        const Wire__Reply *reply = model->answered->reply;
        struct model_instance *instance = model->answered->instance;
        if (instance == NULL || model->lenient) {
            continue;
        }
        instance->outcome = instance->outcome != NULL ? instance->outcome : reply;
        const Wire__Error *first = instance->outcome->error;
        CHECK(&model->swarm, code_of(instance->outcome) == code_of(reply));
        CHECK(&model->swarm, first == NULL || instance->number >= WORDED_APART ||
                                 strcmp(first->message, reply->error->message) == 0);
        if (reply->error == NULL) {
            check_success(&model->swarm, model->answered);
        }
    }
}

static void on_answered(struct swarm *swarm, struct actor *actor, const struct pending *pending,
                        const Wire__Reply *reply)
{
    struct model *model = OWNER(swarm, struct model, swarm);
    struct model_arrival *arrival = pending->note;
    if (reply->joined != NULL && pending->request->op_case == WIRE__REQUEST__OP_JOIN) {
        on_joined(model, &model->participants[actor - swarm->actors], pending->request->join,
                  reply->joined);
    } else if (reply->joined != NULL && model->latest != NULL) {
        size_world(model->latest, reply->joined->world_size);
        model->latest->threads = reply->joined->world_size / model->latest->processes;
    } else if (arrival != NULL) {
        arrival->reply = reply;
        /* A crash undid the arrival, and one of its ranks has gone since. The count is now off. */
        model->lenient = model->lenient || (swarm->durable && arrival->instance != NULL &&
                                            code_of(reply) == WIRE__CODE__INVALID);
        if (reply->places != NULL) {
            note_places(swarm, arrival);
        }
        if (reply->error == NULL && pending->request->op_case == WIRE__REQUEST__OP_ARRIVE) {
            model->completed[pending->request->arrive->kind]++;
        }
        model->failed += reply->error != NULL ? 1 : 0;
        arrival->next_answered = model->answered;
        model->answered = arrival;
    }
}

void model_start(struct model *model, unsigned seed, bool lenient, bool durable)
{
    *model =
        (struct model){.swarm = {.answered = on_answered, .durable = durable}, .lenient = lenient};
    swarm_start(&model->swarm, seed);
}

static struct model_channel *find_channel(struct swarm *swarm, const struct model_arrival *arrival)
{
    const struct model_group_ref *group_ref = &arrival->group_ref;
    const char *name = arrival->request->arrive->name;
    struct model_channel **link = &arrival->generation->channels;
    for (; *link != NULL; link = &(*link)->next) {
        const struct model_group_ref *other = &(*link)->group_ref;
        if (other->id == group_ref->id && other->size == group_ref->size &&
            memcmp(other->in_base, group_ref->in_base, sizeof group_ref->in_base) == 0 &&
            strcmp((*link)->name, name) == 0) {
            return *link;
        }
    }
    struct model_channel *channel = *link = swarm_alloc(swarm, sizeof *channel);
    channel->group_ref = *group_ref;
    channel->name = name;
    for (size_t rank = 0; rank < LARGEST_WORLD; rank++) {
        channel->due[rank] = &channel->first;
    }
    return channel;
}

static bool is_refusal(const Wire__Reply *reply)
{
    Wire__Code code = code_of(reply);
    return code == WIRE__CODE__INVALID || code == WIRE__CODE__UNEVEN || code == WIRE__CODE__STALE ||
           code == WIRE__CODE__ABORTED;
}

void model_arrived(struct model *model, const struct model_group_ref *group_ref,
                   struct pending *pending)
{
    struct swarm *swarm = &model->swarm;
    struct model_arrival *arrival = pending->note = swarm_alloc(swarm, sizeof *arrival);
    *arrival = (struct model_arrival){
        .generation = model->latest, .group_ref = *group_ref, .request = pending->request};
    /* A refusal comes at once. Any other arrival has used up an instance. */
    swarm_deliver(swarm);
    if (model->lenient || (arrival->reply != NULL && is_refusal(arrival->reply))) {
        return;
    }
    const Wire__Arrive *arrive = arrival->request->arrive;
    struct model_channel *channel = find_channel(swarm, arrival);
    struct model_instance *instance = arrival->instance = channel->due[arrive->ranks[0]];
    instance->next = instance->next != NULL ? instance->next : swarm_alloc(swarm, sizeof *instance);
    instance->next->number = instance->number + 1;
    for (size_t i = 0; i < arrive->n_ranks; i++) {
        CHECK(swarm, channel->due[arrive->ranks[i]] == instance);
        channel->due[arrive->ranks[i]] = instance->next;
        instance->arrived |= bits(arrive->ranks[i], 1);
    }
    model_check(model);
}
