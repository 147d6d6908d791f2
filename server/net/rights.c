/* Checks a request against the right and the job that a token grants. */
#include "server/net/rights.h"

/* Finds a field of the operation by name, so that an operation added later cannot be overlooked. */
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
    enum right needed = request_right(request);
    if (grant->right < needed) {
        return text_fail(why,
                         needed == RIGHT_ADMIN
                             ? "a job's token does not allow \"%s\"; use the admin token"
                             : "the token is read-only, so it does not allow \"%s\"; use one made "
                               "without --read-only",
                         op != NULL ? op->name : "this");
    }
    if (request->op_case == WIRE__REQUEST__OP_STATUS && grant->right < RIGHT_WRITE) {
        request->status->stacks = false;
    }
    char **job = field_of(op, request, "job");
    if (job != NULL && (*job)[0] != '\0' && strcmp(grant->job, *job) != 0) {
        return text_fail(why,
                         "the token is for job %s, not %s; use that name (MUSTER_JOB, --rdzv-id or "
                         "--job), or this job's own token",
                         QUOTED(grant->job), QUOTED(*job));
    }
    /* A hello without a job is left so, or asking for status would create the job. */
    if (job != NULL && (*job)[0] == '\0' && request->op_case != WIRE__REQUEST__OP_HELLO) {
        *job = wire_string(grant->job);
        protobuf_c_boolean *or_none = field_of(op, request, "or_none");
        if (or_none != NULL) {
            *or_none = true;
        }
    }
    return true;
}
