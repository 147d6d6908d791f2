/* Overwrites tokens, and pieces of them, in text. */
#include "proto/token_mask.h"

#include "proto/token.h"

enum {
    SHORTEST_PIECE = 8 /* Anything shorter turns up by chance. */
};

static size_t count_leading(const char *at, const char *end, const char *set)
{
    size_t count = 0;
    while (at + count < end && at[count] != '\0' && strchr(set, at[count]) != NULL) {
        count++;
    }
    return count;
}

/* Looks for .ACCESS.EXPIRY.SIGNATURE, which matches even if either end of a token is cut off. */
static void mask_signatures(char *chars, size_t size, const char *access)
{
    const char *end = chars + size;
    for (char *at = chars; (at = memmem(at, (size_t)(end - at), access, strlen(access))) != NULL;) {
        at += strlen(access);
        at += count_leading(at, end, "0123456789");
        size_t length = at < end && *at == '.' ? count_leading(at + 1, end, "0123456789abcdef") : 0;
        if (length >= SHORTEST_PIECE) {
            memset(at + 1, '*', length);
        }
    }
}

static void mask_pieces(char *chars, size_t size, const char *secret)
{
    size_t length = strlen(secret);
    size_t piece = MIN(length, SHORTEST_PIECE);
    /* Pieces overlap, so a byte is overwritten only once no later piece can start at it. */
    for (size_t i = 0, masked_until = 0; i < size; i++) {
        if (piece <= size - i && memmem(secret, length, chars + i, piece) != NULL) {
            masked_until = i + piece;
        }
        if (i < masked_until) {
            chars[i] = '*';
        }
    }
}

void token_mask(char *chars, size_t size, const char *own)
{
    if (size == 0) {
        return;
    }
    mask_signatures(chars, size, ".rw.");
    mask_signatures(chars, size, ".ro.");
    /* The claims are no secret, and hold the job's name. */
    struct token token;
    bool is_jobs = token_parse(own, strlen(own), &token);
    mask_pieces(chars, size, is_jobs ? own + token.claims.length + 1 : own);
}

size_t token_remnant(const char *chars, size_t size)
{
    return count_leading(chars, chars + size, ".rwo0123456789abcdef");
}
