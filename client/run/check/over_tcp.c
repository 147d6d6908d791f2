/* Times round trips and a stream of data between two nodes. */
#include "run/check/over_tcp.h"

#include <netinet/in.h>
#include <netinet/tcp.h>

#include "base/clock.h"

enum {
    ROUND_TRIPS = 8,
    STREAM_MS = 120, /* How long data flows in each direction. */
    BLOCK_SIZE = 64 * 1024,
};

static bool measure_latency(const struct partner *partner, uint64_t *latency_ns, struct text *why)
{
    char byte = 0;
    uint64_t least_us = UINT64_MAX;
    if (!partner->leads && !partner_receive(partner, &byte, 1, why)) {
        return false;
    }
    for (int trip = 0; trip < ROUND_TRIPS; trip++) {
        uint64_t since_us = clock_now_us();
        if (!partner_send(partner, &byte, 1, why) || !partner_receive(partner, &byte, 1, why)) {
            return false;
        }
        uint64_t took_us = clock_now_us() - since_us;
        least_us = MIN(least_us, took_us);
    }
    *latency_ns = least_us * 1000 / 2;
    return !partner->leads || partner_send(partner, &byte, 1, why);
}

/* A block's first byte says whether it is the last. */
static bool send_stream(const struct partner *partner, struct text *why)
{
    char block[BLOCK_SIZE] = {0};
    uint64_t until_ms = clock_now_ms() + STREAM_MS;
    bool works = partner_send(partner, block, sizeof block, why);
    while (works && block[0] == 0) {
        block[0] = clock_now_ms() >= until_ms ? 1 : 0;
        works = partner_send(partner, block, sizeof block, why);
    }
    return works;
}

/* The clock starts before the sender may, so that no block that was waiting counts as fast. */
static bool receive_stream(const struct partner *partner, uint64_t *rate, struct text *why)
{
    char block[BLOCK_SIZE] = {0};
    uint64_t since_us = clock_now_us();
    uint64_t bytes = 0;
    bool works = partner_send(partner, "", 1, why);
    for (; works && block[0] == 0; bytes += sizeof block) {
        works = partner_receive(partner, block, sizeof block, why);
    }
    *rate = bytes * 1000000 / (clock_now_us() - since_us + 1);
    return works;
}

static bool stream(const struct partner *partner, bool sends, uint64_t *rate, struct text *why)
{
    return sends ? partner_receive(partner, &(char){0}, 1, why) && send_stream(partner, why)
                 : receive_stream(partner, rate, why);
}

bool measure_over_tcp(const struct partner *partner, struct test_result *result, struct text *why)
{
    /* Limits the kernel's buffer, which a slow link would take long to drain. */
    setsockopt(partner->fd, IPPROTO_TCP, TCP_NOTSENT_LOWAT, &(int){4 * BLOCK_SIZE}, sizeof(int));
    return measure_latency(partner, &result->latency_ns, why) &&
           stream(partner, partner->leads, &result->bytes_per_second, why) &&
           stream(partner, !partner->leads, &result->bytes_per_second, why);
}
