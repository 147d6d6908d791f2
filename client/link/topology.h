/* This node's place in the network, as the user or the cluster tells it. */
#pragma once

#include "proto/message.h"

struct topology {
    char labels[LONGEST_NAME + 1]; /* The widest first, with slashes between. May be empty. */
    char source[32];               /* As in Join.topology_source. */
    bool is_given;                 /* The user gave the labels, so nothing is added to them. */
    struct text warning;           /* A warning about a malformed label, which stops no job. */
};

/* Unless `labels` has MUSTER_TOPOLOGY already, asks Slurm and then Kubernetes. */
void topology_read(struct topology *topology);

/* Adds an NVLink domain as the narrowest label. */
void topology_add_nvlink(struct topology *topology, const char *domain);
