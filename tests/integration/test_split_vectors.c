/* Every record of vectors/split.txt, through a real store. The file's head gives the format. */
#include <stdio.h>

#include "tests/support/sdk.h"

enum {
    MOST_RANKS = 128,
    MOST_WORDS = MOST_RANKS + 8
};

struct numbers {
    int items[MOST_RANKS];
    size_t count;
};

struct record {
    const char *inputs[MOST_WORDS];
    const char *const *results; /* Ends with NULL. */
};

/* Reads the `index`th of the lists that "/" separates. */
static struct numbers numbers_of(const char *word, int index)
{
    struct numbers numbers = {0};
    for (; index > 0; index--) {
        word = strchr(word, '/') + 1;
    }
    for (char *end = NULL;; word = end + 1) {
        numbers.items[numbers.count] = (int)strtol(word, &end, 10);
        numbers.count += end != word ? 1 : 0;
        if (end == word || *end != ',') {
            return numbers;
        }
    }
}

static int own_number(const struct rank *self, const char *word)
{
    return numbers_of(word, 0).items[self->rank];
}

static void expect_result(struct rank *self, muster_group *child)
{
    const struct record *record = self->context;
    EXPECT(own_number(self, record->results[0]) == (child != NULL ? muster_rank(child) : -1));
    if (child == NULL) {
        return;
    }
    struct numbers members = {.count = (size_t)muster_size(child)};
    OK(muster_group_ranks(child, members.items, ERROR));
    EXPECT(members.items[muster_rank(child)] == self->rank);
    int matches = 0;
    for (const char *const *group = record->results + 1; *group != NULL; group++) {
        struct numbers expected = numbers_of(*group, 0);
        matches += expected.count == members.count &&
                   memcmp(expected.items, members.items, members.count * sizeof(int)) == 0;
    }
    EXPECT(matches == 1);
}

/* Splits once for each pair of colours and keys. */
static void run_split(struct rank *self)
{
    const struct record *record = self->context;
    muster_group *group = self->world;
    for (const char *const *pair = record->inputs + 2; *pair != NULL && group != NULL; pair += 2) {
        OK(muster_split(group, NULL, own_number(self, pair[0]), own_number(self, pair[1]), FOREVER,
                        &group, ERROR));
    }
    expect_result(self, group);
}

static void run_list(struct rank *self)
{
    const struct record *record = self->context;
    struct numbers list = numbers_of(record->inputs[2], self->rank);
    muster_group *child = NULL;
    OK(muster_split_ranks(self->world, NULL, list.items, list.count, FOREVER, &child, ERROR));
    expect_result(self, child);
}

/* A good list is passed by all its members, and a bad one by the record's rank alone. */
static void run_check(struct rank *self)
{
    const struct record *record = self->context;
    const char *caller = record->inputs[2];
    bool calls = self->rank == numbers_of(caller, 0).items[0];
    bool bad = strcmp(record->results[0], "error") == 0;
    struct numbers list = numbers_of(record->inputs[3], 0);
    bool passes = calls;
    int lowest = self->size;
    for (size_t i = 0; i < list.count && !bad; i++) {
        passes = passes || list.items[i] == self->rank;
        lowest = MIN(lowest, list.items[i]);
    }
    muster_group *child = NULL;
    muster_status status = muster_split_ranks(self->world, NULL, list.items,
                                              passes ? list.count : 0, FOREVER, &child, ERROR);
    if (bad) {
        const char *why = record->results[1];
        FAILS(status, calls ? MUSTER_INVALID : MUSTER_PEER_FAILED);
        SAYS(strcmp(why, "range") == 0       ? "out of range"
             : strcmp(why, "duplicate") == 0 ? "repeated"
                                             : "does not include the caller");
        BLAMES(caller);
        return;
    }
    OK(status);
    if (calls && strcmp(record->results[0], "none") == 0) {
        EXPECT(child == NULL);
    } else if (calls) {
        EXPECT(lowest == numbers_of(record->results[1], 0).items[0]);
        EXPECT(child != NULL && muster_rank(child) == numbers_of(record->results[2], 0).items[0]);
    }
}

static void run_record(const struct store *store, char *line)
{
    struct record record = {0};
    size_t count = 0;
    for (char *rest = NULL, *word = strtok_r(line, " \n", &rest); word != NULL;
         word = strtok_r(NULL, " \n", &rest)) {
        bool equals = strcmp(word, "=") == 0;
        record.inputs[count++] = equals ? NULL : word;
        record.results = equals ? record.inputs + count : record.results;
    }
    EXPECT(record.results != NULL && record.inputs[0] != NULL && record.inputs[1] != NULL);
    const char *kind = record.inputs[0];
    rank_body *body = strcmp(kind, "list") == 0    ? run_list
                      : strcmp(kind, "check") == 0 ? run_check
                                                   : run_split;
    run_ranks(store, numbers_of(record.inputs[1], 0).items[0], body, &record);
}

static void every_record_holds(void **state)
{
    FILE *file = fopen(VECTORS "/split.txt", "r");
    assert_non_null(file);
    int records = 0;
    for (char line[1025]; fgets(line, sizeof line, file) != NULL;) {
        if (line[0] != '#' && line[0] != '\n') {
            run_record(*state, line);
            records++;
        }
    }
    fclose(file);
    assert_int_equal(records, 164);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_record_holds),
    };
    return cmocka_run_group_tests(tests, store_setup, store_teardown);
}
