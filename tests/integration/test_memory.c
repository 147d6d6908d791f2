#include <malloc.h>
#include <stdio.h>

#include "tests/support/sdk.h"

static long resident_pages(pid_t pid)
{
    char line[128] = "";
    FILE *file = fopen(PHRASE("/proc/%d/statm", (int)pid), "r");
    EXPECT(file != NULL && fgets(line, sizeof line, file) != NULL);
    fclose(file);
    return strtol(line + strcspn(line, " "), NULL, 10);
}

static void split_and_free(struct rank *self, int cycles)
{
    for (int cycle = 0; cycle < cycles; cycle++) {
        muster_group *child = NULL;
        OK(muster_split(self->world, PHRASE("split %d", cycle), self->rank * (cycle % 2), 0,
                        FOREVER, &child, ERROR));
        muster_group_free(child);
    }
    OK(muster_barrier(self->world, NULL, FOREVER, ERROR));
}

RANKS_TEST(a_hundred_thousand_splits_leave_store_and_sdk_flat, 2)
{
    /* A single allocation kept in each cycle would be over 3 MB. */
    enum {
        SLACK_BYTES = 256 * 1024,
        SLACK_PAGES = 64
    };
    split_and_free(self, 1000);
    size_t own_bytes = mallinfo2().uordblks;
    long store_pages = resident_pages(self->store->pid);
    split_and_free(self, 100000);
    EXPECT(mallinfo2().uordblks < own_bytes + SLACK_BYTES);
    EXPECT(resident_pages(self->store->pid) < store_pages + SLACK_PAGES);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_hundred_thousand_splits_leave_store_and_sdk_flat),
    };
    return cmocka_run_group_tests(tests, store_setup, store_teardown);
}
