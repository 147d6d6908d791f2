/* Bytes into the parser of PMI-1, which must find the same however they are cut. */
#include <string.h>

#include "base/hash.h"
#include "base/macros.h"
#include "run/mpi/pmi.h"
#include "tests/fuzz/fuzz.h"

static void add_string(struct hasher *hasher, const char *string, size_t limit)
{
    if (string != NULL) {
        assert(strlen(string) < limit && strchr(string, '\n') == NULL);
        hasher_add(hasher, string, strlen(string) + 1);
    }
}

/* Returns a hash of all that the parser found in pieces of at most `step` bytes. */
static uint64_t parse(struct frame rest, size_t step)
{
    struct hasher hasher = hasher_start(&(struct hash_key){{0}});
    struct pmi_reader reader = {0};
    struct frame piece = {0};
    enum pmi_result result = PMI_READY;
    while ((result == PMI_READY || result == PMI_NEEDS_MORE) && piece.size + rest.size > 0) {
        if (piece.size == 0) {
            piece.size = MIN(step, rest.size);
            piece.data = frame_take(&rest, piece.size);
        }
        struct pmi_request request;
        result = pmi_read(&reader, &piece, &request);
        assert(result != PMI_NEEDS_MORE || piece.size == 0);
        if (result == PMI_READY) {
            assert(request.key != NULL ||
                   (request.command != PMI_PUT && request.command != PMI_GET));
            assert(request.value != NULL || request.command != PMI_PUT);
            const int numbers[] = {(int)request.command, request.version, request.exit_code};
            hasher_add(&hasher, numbers, sizeof numbers);
            add_string(&hasher, request.key, PMI_KEY_SIZE);
            add_string(&hasher, request.value, PMI_VALUE_SIZE);
        }
    }
    hasher_add(&hasher, &result, sizeof result);
    return hasher_finish(hasher);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct frame input = {data, size};
    assert(parse(input, SIZE_MAX) == parse(input, 1 + size % 7));
    return 0;
}

void fuzz_seeds(void)
{
    static const char *const SEEDS[] = {
        "cmd=init pmi_version=1 pmi_subversion=1\ncmd=get_maxes\ncmd=get_appnum\n",
        "cmd=get_my_kvsname\ncmd=get_universe_size\ncmd=finalize\n",
        "cmd=put kvsname=job key=card value=a b=c\ncmd=barrier_in\ncmd=get kvsname=job key=card\n",
        "cmd=abort exitcode=7\ncmd=lookup_name service=a\n",
        "mcmd=spawn\ntotspawns=2\nspawnssofar=1\nendcmd\nmcmd=spawn\nspawnssofar=2\nendcmd\n",
    };
    fuzz_seed_strings(SEEDS, LENGTH(SEEDS));
}
