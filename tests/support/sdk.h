/* Shorthands for tests of the SDK. They expect `struct rank *self` in scope. */
#pragma once

#include "tests/support/harness.h"
#include "tests/support/testing.h"

#define ERROR (&self->error)
#define OK(call) EXPECT_OK(call, ERROR)
#define FAILS(call, status) EXPECT_STATUS(call, status, ERROR)
#define SAYS(part) EXPECT_TEXT(self->error.message, part)
#define BLAMES(list) EXPECT_CULPRITS(ERROR, list)

#define FOREVER MUSTER_DEFAULT_TIMEOUT

/* Defines a test whose body runs on each of `size` joined ranks. */
#define RANKS_TEST(name, size)                                                                     \
    static void name##_body(struct rank *self);                                                    \
    static void name(void **state)                                                                 \
    {                                                                                              \
        run_ranks(*state, size, name##_body, NULL);                                                \
    }                                                                                              \
    static void name##_body(struct rank *self)

/* The same for threads that join by themselves. */
#define THREADS_TEST(name, size)                                                                   \
    static void name##_body(struct rank *self);                                                    \
    static void name(void **state)                                                                 \
    {                                                                                              \
        run_threads(*state, size, name##_body, NULL);                                              \
    }                                                                                              \
    static void name##_body(struct rank *self)

/* Checks and frees. */
#define EXPECT_BYTES(bytes, text) expect_bytes(bytes, muster_text(text), __FILE__, __LINE__)

static inline bool views_equal(muster_view left, muster_view right)
{
    return wire_bytes_equal(wire_bytes(left.data, left.size), wire_bytes(right.data, right.size));
}

static inline void expect_bytes(muster_bytes *bytes, muster_view wanted, const char *file, int line)
{
    if (bytes->data == NULL || !views_equal(muster_data(bytes->data, bytes->size), wanted)) {
        expectation_failed(file, line, "expected %s, got %s",
                           QUOTED_BYTES(wanted.data, wanted.size),
                           QUOTED_BYTES(bytes->data, bytes->size));
    }
    muster_bytes_free(bytes);
}

/* Orders the ranks of a test without a collective. */
static inline void announce(struct rank *self, const char *event)
{
    OK(muster_set(muster_job_keys(self->world), muster_text(event), muster_text(""), ERROR));
}

static inline void await(struct rank *self, const char *event)
{
    muster_view key = muster_text(event);
    OK(muster_wait(muster_job_keys(self->world), &key, 1, FOREVER, ERROR));
}

/* Until the store shows that the wait `name` misses exactly these ranks. Returns its sentence. */
static inline struct text await_missing(const struct rank *self, const char *name,
                                        const char *missing)
{
    struct probe probe;
    struct text message = {0};
    probe_open(&probe, self->store->addr, NULL);
    text_add(&message, "%s", probe_until_missing(&probe, self->job, name, missing)->message);
    probe_close(&probe);
    return message;
}

static inline void join_as_configured(struct rank *self)
{
    muster_config config = rank_config(self->store, self->job, self->rank, self->size);
    OK(muster_join(&config, &self->world, ERROR));
}

/* A group's world ranks, such as "3,1,2". */
static inline struct phrase members_of(struct rank *self, muster_group *group)
{
    int ranks[64];
    struct text text = {0};
    EXPECT(muster_size(group) <= (int)LENGTH(ranks));
    OK(muster_group_ranks(group, ranks, ERROR));
    for (int i = 0; i < muster_size(group); i++) {
        text_add(&text, i > 0 ? ",%d" : "%d", ranks[i]);
    }
    return phrase_of("%s", text.chars);
}

#define EXPECT_MEMBERS(group, list) EXPECT(strcmp(members_of(self, group).chars, list) == 0)
