/* The SQLite journal against batch_fold(), which says what a journal must hold. */
#include <sqlite3.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "server/journal/sqlite.h"
#include "tests/support/scratch.h"
#include "tests/support/testing.h"

static const char *const FILES[] = {"journal.db", "tally", "ballast"};

static int make_folder(void **state)
{
    *state = scratch_folder_new();
    return *state != NULL ? 0 : -1;
}

/* Fails if a clean close has left any other file. */
static int remove_folder(void **state)
{
    for (size_t i = 0; i < LENGTH(FILES); i++) {
        unlink(PHRASE("%s/%s", (char *)*state, FILES[i]));
    }
    int result = rmdir(*state);
    free(*state);
    return result;
}

static struct journal *open_holding(const char *folder, const struct batch *changes)
{
    struct text why;
    struct journal *journal = sqlite_journal_open(folder, &why);
    assert_non_null(journal);
    struct batch expected;
    struct batch loaded = {0};
    assert_true(batch_fold(changes, &expected));
    assert_int_equal(journal->type->load(journal, &loaded), JOURNAL_OK);
    assert_int_equal(loaded.size, expected.size);
    assert_memory_equal(loaded.bytes, expected.bytes, expected.size);
    batch_free(&expected);
    batch_free(&loaded);
    return journal;
}

/* Keys are short and made of the bytes at which a prefix's range could go wrong. */
static void add_random_change(struct batch *batch, unsigned *seed)
{
    static const uint8_t LETTERS[] = {0x00, 0x01, 0x7F, 0x80, 0xFE, 0xFF};
    static uint8_t value[10000];
    uint8_t key[4];
    for (size_t i = 0; i < sizeof key; i++) {
        key[i] = LETTERS[(size_t)rand_r(seed) % LENGTH(LETTERS)];
    }
    size_t dice = (size_t)rand_r(seed);
    struct change change = {CHANGE_PUT, {key, (size_t)rand_r(seed) % (sizeof key + 1)}, {value, 0}};
    if (dice % 8 == 0 && (change.key.size > 0 || dice % 256 == 0)) {
        change.kind = CHANGE_DELETE_PREFIX;
    } else if (dice % 8 == 1) {
        change.kind = CHANGE_DELETE;
    } else {
        change.value.size = dice % 8 == 2 ? dice % sizeof value : dice % 3;
        memset(value, rand_r(seed), change.value.size);
    }
    batch_add(batch, change);
}

static void it_holds_what_its_changes_fold_to(void **state)
{
    unsigned seed = 1;
    struct batch history = {0};
    for (int life = 0; life < 20; life++) {
        struct journal *journal = open_holding(*state, &history);
        for (int commit = 0; commit < 3; commit++) {
            struct batch changes = {0};
            for (int count = rand_r(&seed) % 100; count > 0; count--) {
                add_random_change(&changes, &seed);
            }
            assert_int_equal(journal->type->commit(journal, &changes), JOURNAL_OK);
            assert_int_equal(journal->type->maintain(journal), JOURNAL_OK);
            batch_append(&history, changes.bytes, changes.size);
            batch_free(&changes);
        }
        journal->type->close(journal);
    }
    batch_free(&history);
}

static bool slices_equal(struct slice left, struct slice right)
{
    return left.size == right.size && memcmp(left.data, right.data, left.size) == 0;
}

/* How many records are marked as damaged, or -1 if one is wrong or missing without a mark. */
static int count_marked(const struct batch *loaded, const struct batch *expected)
{
    int marked = 0;
    size_t offset = 0;
    struct change wanted;
    struct change found;
    for (size_t at = 0; batch_next(expected, &at, &wanted);) {
        if (!batch_next(loaded, &offset, &found) || !slices_equal(found.key, wanted.key)) {
            return -1;
        }
        if (!slices_equal(found.value, wanted.value)) {
            if (!change_is_damaged(&found)) {
                return -1;
            }
            marked++;
        }
    }
    return offset == loaded->size ? marked : -1;
}

/* Whichever bit goes bad, the store refuses the folder, marks the record, or has lost nothing. */
static void no_flipped_bit_goes_unnoticed(void **state)
{
    unsigned seed = 2;
    struct batch changes = {0};
    struct journal *journal = open_holding(*state, &changes);
    for (int count = 0; count < 200; count++) {
        add_random_change(&changes, &seed);
    }
    assert_int_equal(journal->type->commit(journal, &changes), JOURNAL_OK);
    journal->type->close(journal);
    struct batch expected;
    assert_true(batch_fold(&changes, &expected));

    struct phrase path = phrase_of("%s/%s", (char *)*state, FILES[0]);
    static uint8_t image[1 << 20];
    FILE *file = fopen(path.chars, "rb+");
    size_t size = fread(image, 1, sizeof image, file);
    int refusals = 0;
    int marks = 0;
    for (int round = 0; round < 1500; round++) {
        /* Every other flip is in the head of a page, where the structure is. */
        size_t at = (size_t)rand_r(&seed) % size;
        at = round % 2 == 0 ? at : at / 4096 * 4096 + at % 128;
        uint8_t bit = (uint8_t)(1 << rand_r(&seed) % 8);
        image[at] ^= bit;
        assert_int_equal(pwrite(fileno(file), image, size, 0), size);
        image[at] ^= bit;

        struct text why;
        struct batch loaded = {0};
        journal = sqlite_journal_open(*state, &why);
        enum journal_result result = journal->type->load(journal, &loaded);
        refusals += result == JOURNAL_REFUSED;
        int marked = result == JOURNAL_OK ? count_marked(&loaded, &expected) : -1;
        marks += marked > 0;
        if (result != JOURNAL_REFUSED && marked < 0) {
            fail_msg("bit %#x of byte %zu gave result %d: %s", bit, at, result, journal->why.chars);
        }
        journal->type->close(journal);
        batch_free(&loaded);
    }
    assert_true(refusals > 100 && marks > 100);
    fclose(file);
    batch_free(&expected);
    batch_free(&changes);
}

static sqlite3_mem_methods real_memory;
static long allocations_left = -1; /* The one that finds this at 0 fails. */

static void *allocate(int size)
{
    return allocations_left-- == 0 ? NULL : real_memory.xMalloc(size);
}

static void *reallocate(void *old, int size)
{
    return allocations_left-- == 0 ? NULL : real_memory.xRealloc(old, size);
}

static void lack_of_memory_is_never_taken_for_damage(void **state)
{
    unsigned seed = 3;
    struct batch changes = {0};
    struct journal *journal = open_holding(*state, &changes);
    for (int count = 0; count < 30; count++) {
        add_random_change(&changes, &seed);
    }
    struct batch expected;
    assert_true(batch_fold(&changes, &expected));
    assert_int_equal(journal->type->commit(journal, &changes), JOURNAL_OK);
    long turn = 0;
    do {
        struct batch loaded = {0};
        allocations_left = turn++;
        enum journal_result result = journal->type->load(journal, &loaded);
        if (result == JOURNAL_OK) {
            assert_int_equal(loaded.size, expected.size);
            assert_memory_equal(loaded.bytes, expected.bytes, expected.size);
            result = journal->type->commit(journal, &changes); /* Which folds to the same. */
        }
        result = result != JOURNAL_OK ? result : journal->type->maintain(journal);
        if (result != JOURNAL_OK && result != JOURNAL_UNSURE) {
            fail_msg("allocation %ld: %s", turn, journal->why.chars);
        }
        batch_free(&loaded);
    } while (allocations_left < 0);
    allocations_left = -1;
    assert_true(turn > 100);
    journal->type->close(journal);
    assert_int_equal(sqlite3_memory_used(), 0);
    batch_free(&expected);
    batch_free(&changes);
}

int main(void)
{
    sqlite3_config(SQLITE_CONFIG_GETMALLOC, &real_memory);
    sqlite3_mem_methods failing = real_memory;
    failing.xMalloc = allocate;
    failing.xRealloc = reallocate;
    sqlite3_config(SQLITE_CONFIG_MALLOC, &failing);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(it_holds_what_its_changes_fold_to, make_folder,
                                        remove_folder),
        cmocka_unit_test_setup_teardown(no_flipped_bit_goes_unnoticed, make_folder, remove_folder),
        cmocka_unit_test_setup_teardown(lack_of_memory_is_never_taken_for_damage, make_folder,
                                        remove_folder),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
