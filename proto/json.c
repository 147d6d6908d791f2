/* Converts protobuf messages to JSON by walking their descriptors. */
#include "proto/json.h"

#include <time.h>

json_t *json_of_bytes(const void *data, size_t size)
{
    json_t *string = json_stringn(size > 0 ? data : "", size);
    char *escaped = string == NULL ? text_escape(data, size) : NULL;
    if (escaped != NULL) {
        string = json_string(escaped);
        free(escaped);
    }
    return string;
}

static json_t *json_of_ranks(const Wire__Ranks *wire)
{
    struct ranks ranks;
    ranks_from_wire(wire, INT32_MAX, &ranks);
    char *list = ranks_format(&ranks);
    json_t *string = list != NULL ? json_string(list) : NULL;
    free(list);
    return string;
}

/* Converts the value at `*at` and steps past it. The recursion is as deep as muster.proto's
 * nesting. */
// NOLINTNEXTLINE(misc-no-recursion)
static json_t *json_of_value(const ProtobufCFieldDescriptor *field, const char **at)
{
    const void *value = *at;
    switch (field->type) {
    case PROTOBUF_C_TYPE_UINT32:
        *at += sizeof(uint32_t);
        return json_integer(*(const uint32_t *)value);
    case PROTOBUF_C_TYPE_UINT64:
        *at += sizeof(uint64_t);
        return json_integer((json_int_t)MIN(*(const uint64_t *)value, INT64_MAX));
    case PROTOBUF_C_TYPE_BOOL:
        *at += sizeof(protobuf_c_boolean);
        return json_boolean(*(const protobuf_c_boolean *)value);
    case PROTOBUF_C_TYPE_STRING:
        *at += sizeof(char *);
        return json_of_bytes(*(char *const *)value, strlen(*(char *const *)value));
    case PROTOBUF_C_TYPE_MESSAGE:
        *at += sizeof(void *);
        if (field->descriptor == &wire__ranks__descriptor) {
            return json_of_ranks(*(void *const *)value);
        }
        return *(void *const *)value != NULL ? json_of_message(*(void *const *)value) : json_null();
    default:
        return json_null();
    }
}

// NOLINTNEXTLINE(misc-no-recursion)
static json_t *json_of_field(const ProtobufCMessage *message, const ProtobufCFieldDescriptor *field)
{
    const char *at = (const char *)message + field->offset;
    if (field->label != PROTOBUF_C_LABEL_REPEATED) {
        return json_of_value(field, &at);
    }
    size_t count = 0;
    memcpy(&count, (const char *)message + field->quantifier_offset, sizeof count);
    at = *(const char *const *)(const void *)at;
    json_t *array = json_array();
    for (size_t i = 0; i < count; i++) {
        if (json_array_append_new(array, json_of_value(field, &at)) != 0) {
            json_decref(array);
            return NULL;
        }
    }
    return array;
}

// NOLINTNEXTLINE(misc-no-recursion)
json_t *json_of_message(const ProtobufCMessage *message)
{
    json_t *object = json_object();
    for (unsigned i = 0; i < message->descriptor->n_fields; i++) {
        const ProtobufCFieldDescriptor *field = &message->descriptor->fields[i];
        if (json_object_set_new(object, field->name, json_of_field(message, field)) != 0) {
            json_decref(object);
            return NULL;
        }
    }
    return object;
}

struct phrase phrase_time(uint64_t age_ms, bool utc)
{
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    int64_t ms = (int64_t)now.tv_sec * 1000 + now.tv_nsec / 1000000 - (int64_t)(age_ms & INT64_MAX);
    time_t seconds = (time_t)(MAX(ms, 0) / 1000);
    struct tm parts = {0};
    char date[64] = "";
    strftime(date, sizeof date, utc ? "%FT%T" : "%F %T",
             (utc ? gmtime_r : localtime_r)(&seconds, &parts));
    return phrase_of("%s.%03d%s", date, (int)(MAX(ms, 0) % 1000), utc ? "Z" : "");
}

json_t *json_of_event(const Wire__Event *event)
{
    json_t *object = json_of_message(&event->base);
    if (json_object_set_new(object, "time", json_string(phrase_time(event->age_ms, true).chars))) {
        json_decref(object);
        return NULL;
    }
    return object;
}

json_t *json_of_history(const Wire__History *history)
{
    json_t *events = json_array();
    for (size_t i = 0; i < history->n_events; i++) {
        if (json_array_append_new(events, json_of_event(history->events[i])) != 0) {
            json_decref(events);
            return NULL;
        }
    }
    return json_pack("{sI sI sb so}", "epoch", (json_int_t)history->epoch, "latest",
                     (json_int_t)history->latest, "cut", history->cut, "events", events);
}
