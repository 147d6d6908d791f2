/* Implements muster/keys.h, with one request for each call. */
#include "sdk/bytes.h"
#include "sdk/world.h"

static muster_status ask(muster_keys *keys, const Wire__Request *request, int64_t timeout_ms,
                         reply_reader *reader, void *out, muster_error *error)
{
    Wire__Index asker = WIRE__INDEX__INIT;
    asker.value = (uint32_t)keys->asker;
    Wire__Request addressed = *request;
    addressed.asker = keys->asker >= 0 ? &asker : NULL;
    addressed.generation = keys->generation;
    addressed.timeout_ms = timeout_or(timeout_ms, keys->timeout_ms);
    return io_call(keys->io, NULL, &addressed, reader, out, error);
}

static muster_status read_flag(const Wire__Reply *reply, void *out, muster_error *error)
{
    (void)error;
    *(bool *)out = reply->flag != 0;
    return MUSTER_OK;
}

static muster_status read_number(const Wire__Reply *reply, void *out, muster_error *error)
{
    (void)error;
    *(int64_t *)out = reply->number;
    return MUSTER_OK;
}

static Wire__Key key_message(muster_view key)
{
    Wire__Key message = WIRE__KEY__INIT;
    message.key = wire_view(key);
    return message;
}

static Wire__Pair pair_message(muster_view key, muster_view value)
{
    Wire__Pair message = WIRE__PAIR__INIT;
    message.key = wire_view(key);
    message.value = wire_view(value);
    return message;
}

muster_keys *muster_generation_keys(const muster_group *group)
{
    return &group->world->generation_keys;
}

muster_keys group_keys_until(muster_group *group, uint64_t deadline_ms)
{
    muster_keys keys = group->world->generation_keys;
    keys.timeout_ms = timeout_or(group_left_ms(group, deadline_ms), keys.timeout_ms);
    return keys;
}

muster_keys *muster_job_keys(const muster_group *group)
{
    return &group->world->job_keys;
}

muster_status muster_connect(const muster_config *config, muster_keys **keys, muster_error *error)
{
    *keys = NULL;
    struct settings settings;
    muster_status status = settings_read(config, &settings, error);
    if (status != MUSTER_OK) {
        return status;
    }
    muster_keys *made = malloc(sizeof *made);
    if (made == NULL) {
        return error_no_memory(error);
    }
    *made = (muster_keys){.asker = -1, .timeout_ms = settings.timeout_ms, .standalone = true};
    status = io_thread_new(&settings.link, NULL, NULL, &settings.config, &made->io, error);
    bool ignored = false;
    status = status != MUSTER_OK ? status : muster_check(made, NULL, 0, &ignored, error);
    if (status != MUSTER_OK) {
        io_thread_free(made->io);
        free(made);
        return status;
    }
    *keys = made;
    return MUSTER_OK;
}

void muster_disconnect(muster_keys *keys)
{
    if (keys != NULL && keys->standalone && !io_is_inherited(keys->io)) {
        io_thread_free(keys->io);
        free(keys);
    }
}

muster_status muster_set(muster_keys *keys, muster_view key, muster_view value, muster_error *error)
{
    return muster_multi_set(keys, &key, &value, 1, error);
}

muster_status muster_multi_set(muster_keys *keys, const muster_view *names,
                               const muster_view *values, size_t count, muster_error *error)
{
    Wire__Set set = WIRE__SET__INIT;
    set.n_keys = set.n_values = count;
    set.keys = wire_views(names, count);
    set.values = wire_views(values, count);
    muster_status status =
        set.keys == NULL || set.values == NULL
            ? error_no_memory(error)
            : ask(keys, REQUEST(SET, set, &set), MUSTER_DEFAULT_TIMEOUT, NULL, NULL, error);
    free(set.keys);
    free(set.values);
    return status;
}

muster_status muster_get(muster_keys *keys, muster_view key, int64_t timeout_ms,
                         muster_bytes *value, muster_error *error)
{
    *value = (muster_bytes){0};
    ProtobufCBinaryData name = wire_view(key);
    Wire__Get get = WIRE__GET__INIT;
    get.n_keys = 1;
    get.keys = &name;
    return ask(keys, REQUEST(GET, get, &get), timeout_ms, read_value, value, error);
}

muster_status muster_multi_get(muster_keys *keys, const muster_view *names, size_t count,
                               int64_t timeout_ms, muster_list *values, muster_error *error)
{
    *values = (muster_list){0};
    Wire__Get get = WIRE__GET__INIT;
    get.n_keys = count;
    get.keys = wire_views(names, count);
    muster_status status = get.keys == NULL ? error_no_memory(error)
                                            : ask(keys, REQUEST(GET, get, &get), timeout_ms,
                                                  read_values, values, error);
    free(get.keys);
    if (status == MUSTER_OK && values->count != count) {
        muster_list_free(values);
        return error_bad_reply(error);
    }
    return status;
}

muster_status muster_wait(muster_keys *keys, const muster_view *names, size_t count,
                          int64_t timeout_ms, muster_error *error)
{
    Wire__Keys wait = WIRE__KEYS__INIT;
    wait.n_keys = count;
    wait.keys = wire_views(names, count);
    muster_status status =
        wait.keys == NULL ? error_no_memory(error)
                          : ask(keys, REQUEST(WAIT, wait, &wait), timeout_ms, NULL, NULL, error);
    free(wait.keys);
    return status;
}

muster_status muster_check(muster_keys *keys, const muster_view *names, size_t count, bool *exist,
                           muster_error *error)
{
    *exist = false;
    Wire__Keys check = WIRE__KEYS__INIT;
    check.n_keys = count;
    check.keys = wire_views(names, count);
    muster_status status = check.keys == NULL
                               ? error_no_memory(error)
                               : ask(keys, REQUEST(CHECK, check, &check), MUSTER_DEFAULT_TIMEOUT,
                                     read_flag, exist, error);
    free(check.keys);
    return status;
}

muster_status muster_add(muster_keys *keys, muster_view key, int64_t amount, int64_t *sum,
                         muster_error *error)
{
    sum = sum != NULL ? sum : &(int64_t){0};
    *sum = 0;
    Wire__Add add = WIRE__ADD__INIT;
    add.key = wire_view(key);
    add.amount = amount;
    return ask(keys, REQUEST(ADD, add, &add), MUSTER_DEFAULT_TIMEOUT, read_number, sum, error);
}

/* What compare-and-set and watch give back. */
struct key_result {
    bool flag;
    uint64_t revision;
    muster_bytes *value;
};

static muster_status read_key_result(const Wire__Reply *reply, void *out, muster_error *error)
{
    struct key_result *result = out;
    muster_status status = result->value != NULL && reply->n_values > 0
                               ? read_value(reply, result->value, error)
                               : MUSTER_OK;
    if (status == MUSTER_OK) {
        result->flag = reply->flag != 0;
        result->revision = reply->revision;
    }
    return status;
}

muster_status muster_compare_set(muster_keys *keys, muster_view key, const muster_view *expected,
                                 muster_view desired, bool *swapped, muster_bytes *current,
                                 muster_error *error)
{
    if (current != NULL) {
        *current = (muster_bytes){0};
    }
    Wire__CompareSet swap = WIRE__COMPARE_SET__INIT;
    swap.key = wire_view(key);
    swap.expected = expected != NULL ? wire_view(*expected) : wire_bytes(NULL, 0);
    swap.desired = wire_view(desired);
    swap.if_equal = expected != NULL;
    swap.if_missing = expected == NULL;
    struct key_result seen = {.value = current};
    muster_status status = ask(keys, REQUEST(COMPARE_SET, compare_set, &swap),
                               MUSTER_DEFAULT_TIMEOUT, read_key_result, &seen, error);
    *swapped = seen.flag;
    return status;
}

muster_status muster_append(muster_keys *keys, muster_view key, muster_view value,
                            muster_error *error)
{
    Wire__Pair pair = pair_message(key, value);
    return ask(keys, REQUEST(APPEND, append, &pair), MUSTER_DEFAULT_TIMEOUT, NULL, NULL, error);
}

muster_status muster_delete(muster_keys *keys, muster_view key, bool *existed, muster_error *error)
{
    existed = existed != NULL ? existed : &(bool){false};
    *existed = false;
    Wire__Key name = key_message(key);
    return ask(keys, REQUEST(REMOVE, remove, &name), MUSTER_DEFAULT_TIMEOUT, read_flag, existed,
               error);
}

muster_status muster_list_keys(muster_keys *keys, muster_view prefix, muster_list *names,
                               muster_error *error)
{
    *names = (muster_list){0};
    Wire__List list = WIRE__LIST__INIT;
    list.prefix = wire_view(prefix);
    return ask(keys, REQUEST(LIST, list, &list), MUSTER_DEFAULT_TIMEOUT, read_values, names, error);
}

muster_status muster_watch(muster_keys *keys, muster_view key, uint64_t *revision,
                           int64_t timeout_ms, muster_bytes *value, muster_error *error)
{
    *value = (muster_bytes){0};
    Wire__Watch watch = WIRE__WATCH__INIT;
    watch.key = wire_view(key);
    watch.revision = *revision;
    struct key_result seen = {.revision = *revision, .value = value};
    muster_status status =
        ask(keys, REQUEST(WATCH, watch, &watch), timeout_ms, read_key_result, &seen, error);
    *revision = seen.revision;
    return status;
}

muster_status muster_queue_push(muster_keys *keys, muster_view queue, muster_view item,
                                muster_error *error)
{
    Wire__Pair pair = pair_message(queue, item);
    return ask(keys, REQUEST(PUSH, push, &pair), MUSTER_DEFAULT_TIMEOUT, NULL, NULL, error);
}

muster_status muster_queue_pop(muster_keys *keys, muster_view queue, int64_t timeout_ms,
                               muster_bytes *item, muster_error *error)
{
    *item = (muster_bytes){0};
    Wire__Key name = key_message(queue);
    return ask(keys, REQUEST(POP, pop, &name), timeout_ms, read_value, item, error);
}

muster_status muster_queue_length(muster_keys *keys, muster_view queue, int64_t *length,
                                  muster_error *error)
{
    *length = 0;
    Wire__Key name = key_message(queue);
    return ask(keys, REQUEST(QUEUE_LENGTH, queue_length, &name), MUSTER_DEFAULT_TIMEOUT,
               read_number, length, error);
}
