/* The table of operations: the right that each needs, and whether it changes state. */
#include "proto/operation.h"

struct operation_traits {
    enum right right;
    enum {
        CHANGES,
        READS
    } effect;
};

static const struct operation_traits OPERATIONS[] = {
    /* An operation of a newer client decodes as this. The store answers UNSUPPORTED. */
    OP(_NOT_SET) = {RIGHT_READ, CHANGES},

    OP(HELLO) = {RIGHT_READ, CHANGES},
    OP(GOODBYE) = {RIGHT_READ, CHANGES},
    OP(PING) = {RIGHT_READ, READS},
    OP(STATUS) = {RIGHT_READ, READS},
    OP(EVENTS) = {RIGHT_READ, READS},
    OP(NODES) = {RIGHT_READ, READS},
    OP(NODE_RANKS) = {RIGHT_READ, READS},
    OP(MEMBERS) = {RIGHT_READ, READS},
    OP(GET) = {RIGHT_READ, READS},
    OP(WAIT) = {RIGHT_READ, READS},
    OP(CHECK) = {RIGHT_READ, READS},
    OP(LIST) = {RIGHT_READ, READS},
    OP(WATCH) = {RIGHT_READ, READS},
    OP(QUEUE_LENGTH) = {RIGHT_READ, READS},
    OP(LINKS) = {RIGHT_READ, READS},

    OP(JOIN) = {RIGHT_WRITE, CHANGES},
    OP(ATTACH) = {RIGHT_WRITE, CHANGES},
    OP(LEAVE) = {RIGHT_WRITE, CHANGES},
    OP(MARK) = {RIGHT_WRITE, CHANGES},
    OP(ABORT) = {RIGHT_WRITE, CHANGES},
    OP(INTERVENE) = {RIGHT_WRITE, CHANGES},
    OP(ARRIVE) = {RIGHT_WRITE, CHANGES},
    OP(RELEASE) = {RIGHT_WRITE, CHANGES},
    OP(SET) = {RIGHT_WRITE, CHANGES},
    OP(ADD) = {RIGHT_WRITE, CHANGES},
    OP(COMPARE_SET) = {RIGHT_WRITE, CHANGES},
    OP(APPEND) = {RIGHT_WRITE, CHANGES},
    OP(REMOVE) = {RIGHT_WRITE, CHANGES},
    OP(MEET) = {RIGHT_WRITE, CHANGES},
    OP(PUSH) = {RIGHT_WRITE, CHANGES},
    OP(POP) = {RIGHT_WRITE, CHANGES},
    OP(INSPECT) = {RIGHT_WRITE, READS},
    OP(SAMPLE) = {RIGHT_WRITE, READS},
    OP(REPORT_LINKS) = {RIGHT_WRITE, READS},

    OP(BACKUP) = {RIGHT_ADMIN, READS},
    OP(RESTORE) = {RIGHT_ADMIN, CHANGES},
    OP(SALVAGE) = {RIGHT_ADMIN, CHANGES},
};

/* An operation without a row needs the highest right, and counts as a change. */
static struct operation_traits traits_of(const Wire__Request *request)
{
    size_t op = request->op_case;
    bool known = op < LENGTH(OPERATIONS) && OPERATIONS[op].right != RIGHT_NONE;
    return known ? OPERATIONS[op] : (struct operation_traits){RIGHT_ADMIN, CHANGES};
}

enum right request_right(const Wire__Request *request)
{
    /* A push wakes a single waiter for a queue, so a reader could take that turn from a writer. */
    if (request->op_case == WIRE__REQUEST__OP_WAIT && request->wait->or_queues) {
        return RIGHT_WRITE;
    }
    return traits_of(request).right;
}

bool request_changes_state(const Wire__Request *request)
{
    return traits_of(request).effect == CHANGES;
}
