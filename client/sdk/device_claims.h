/* Finds ranks of one node that chose the same GPU, before a library fails on that obscurely. */
#pragma once

#include "sdk/bootstrap.h"

enum {
    MOST_CLAIMS = 256 /* Devices are compared on nodes of up to this many ranks. */
};

struct device_claim {
    int32_t rank;
    char name[sizeof(((struct driver *)0)->device_name)];
};

struct device_claims {
    struct device_claim own;
    size_t first_want, count;
};

/* Offers the caller's device, and wants those of the node's ranks. */
void device_claims_plan(struct device_claims *claims, const struct bootstrap *bootstrap,
                        struct exchange_slots *slots);

muster_status device_claims_compare(const struct device_claims *claims,
                                    const struct exchange_slots *slots, const char *host,
                                    muster_error *error);
