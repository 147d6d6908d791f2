#include "server/net/rights.h"

#define OP(name) [WIRE__REQUEST__OP_##name]

/* A request without a row takes an admin. */
static const enum right NEEDED[] = {
    OP(_NOT_SET) = RIGHT_READ, /* From a newer client. The core answers that it does not know it. */
    OP(HELLO) = RIGHT_READ,        OP(PING) = RIGHT_READ,         OP(GOODBYE) = RIGHT_READ,
    OP(STATUS) = RIGHT_READ,       OP(EVENTS) = RIGHT_READ,       OP(NODES) = RIGHT_READ,
    OP(MEMBERS) = RIGHT_READ,      OP(GET) = RIGHT_READ,          OP(WAIT) = RIGHT_READ,
    OP(CHECK) = RIGHT_READ,        OP(LIST) = RIGHT_READ,         OP(WATCH) = RIGHT_READ,
    OP(QUEUE_LENGTH) = RIGHT_READ,

    OP(JOIN) = RIGHT_WRITE,        OP(ATTACH) = RIGHT_WRITE,      OP(LEAVE) = RIGHT_WRITE,
    OP(MARK) = RIGHT_WRITE,        OP(ABORT) = RIGHT_WRITE,       OP(INTERVENE) = RIGHT_WRITE,
    OP(ARRIVE) = RIGHT_WRITE,      OP(RELEASE) = RIGHT_WRITE,     OP(SET) = RIGHT_WRITE,
    OP(ADD) = RIGHT_WRITE,         OP(COMPARE_SET) = RIGHT_WRITE, OP(APPEND) = RIGHT_WRITE,
    OP(REMOVE) = RIGHT_WRITE,      OP(MEET) = RIGHT_WRITE,        OP(PUSH) = RIGHT_WRITE,
    OP(POP) = RIGHT_WRITE,

    OP(BACKUP) = RIGHT_ADMIN,      OP(RESTORE) = RIGHT_ADMIN,
};

static enum right right_for(const Wire__Request *request)
{
    /* A push wakes a single waiter for a queue, so a reader could take that turn from a writer. */
    if (request->op_case == WIRE__REQUEST__OP_WAIT && request->wait->or_queues) {
        return RIGHT_WRITE;
    }
    size_t op = request->op_case;
    return op < LENGTH(NEEDED) && NEEDED[op] != RIGHT_NONE ? NEEDED[op] : RIGHT_ADMIN;
}

/* Found through the descriptor, so that no request added later can be overlooked. */
static void *field_of(const ProtobufCFieldDescriptor *op, Wire__Request *request, const char *name)
{
    const ProtobufCFieldDescriptor *field =
        op != NULL ? protobuf_c_message_descriptor_get_field_by_name(op->descriptor, name) : NULL;
    if (field == NULL) {
        return NULL;
    }
    char *message = *(char **)(void *)((char *)request + op->offset);
    return message + field->offset;
}

bool grant_allows(const struct grant *grant, Wire__Request *request, struct text *why)
{
    if (grant->right == RIGHT_ADMIN) {
        return true;
    }
    const ProtobufCFieldDescriptor *op =
        protobuf_c_message_descriptor_get_field(&wire__request__descriptor, request->op_case);
    enum right needed = right_for(request);
    if (grant->right < needed) {
        return text_fail(why,
                         needed == RIGHT_ADMIN
                             ? "a job's token does not allow \"%s\"; use the admin token"
                             : "the token is read-only, so it does not allow \"%s\"; use one made "
                               "without --read-only",
                         op != NULL ? op->name : "this");
    }
    char **job = field_of(op, request, "job");
    if (job != NULL && (*job)[0] != '\0' && strcmp(grant->job, *job) != 0) {
        return text_fail(why,
                         "the token is for job %s, not %s; use that name (MUSTER_JOB, --rdzv-id or "
                         "--job), or this job's own token",
                         QUOTED(grant->job), QUOTED(*job));
    }
    /* A hello without a job stays so, or asking for status would bring the job into being. */
    if (job != NULL && (*job)[0] == '\0' && request->op_case != WIRE__REQUEST__OP_HELLO) {
        *job = wire_string(grant->job);
        protobuf_c_boolean *or_none = field_of(op, request, "or_none");
        if (or_none != NULL) {
            *or_none = true;
        }
    }
    return true;
}
