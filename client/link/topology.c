/* Reads this node's topology labels from MUSTER_TOPOLOGY, Slurm or Kubernetes. */
#include "link/topology.h"

#include <ctype.h>
#include <stdio.h>

#include "base/parse.h"
#include "proto/topology.h"

/* Takes a part off the front of `rest`, with the separator after it. */
static struct span take_part(struct span *rest, char separator)
{
    const char *end = memchr(rest->chars, separator, rest->length);
    size_t length = end != NULL ? (size_t)(end - rest->chars) : rest->length;
    struct span part = span_trimmed(rest->chars, length);
    length += end != NULL;
    *rest = (struct span){.chars = rest->chars + length, .length = rest->length - length};
    return part;
}

static struct span span_of(const char *value)
{
    return span_trimmed(value, strlen(value));
}

/* Clusters leave a level empty where a node has no switch at it. */
static void add_label(struct text *labels, struct span label)
{
    if (label.length > 0) {
        text_add(labels, "%s%.*s", labels->length > 0 ? "/" : "", (int)label.length, label.chars);
    }
}

/* Whether the label has only letters, digits and `others`. */
static bool is_made_of(struct span label, const char *others)
{
    for (size_t i = 0; i < label.length; i++) {
        if (isalnum((unsigned char)label.chars[i]) == 0 && strchr(others, label.chars[i]) == NULL) {
            return false;
        }
    }
    return true;
}

/* "s0.s4.n7" with the pattern "switch.switch.node". The node's own name may have dots too. */
static bool read_slurm(const char *value, struct text *labels, struct text *why)
{
    const char *pattern = parse_env("SLURM_TOPOLOGY_ADDR_PATTERN");
    struct span rest = span_of(value);
    for (const char *dot = strchr(pattern != NULL ? pattern : value, '.'); dot != NULL;
         dot = strchr(dot + 1, '.')) {
        /* A node under several switches of one level has a host list there. */
        struct span label = take_part(&rest, '.');
        if (!is_made_of(label, "-_[],:+")) {
            return text_fail(why, "%s is no switch's name",
                             QUOTED_BYTES(label.chars, label.length));
        }
        add_label(labels, label);
    }
    return rest.length > 0 || text_fail(why, "it does not fit the pattern %s",
                                        QUOTED(pattern != NULL ? pattern : "switch.node"));
}

static bool read_kubernetes(const char *value, struct text *labels, struct text *why)
{
    for (struct span rest = span_of(value); rest.length > 0;) {
        struct span label = take_part(&rest, '/');
        if (!is_made_of(label, "-_.")) {
            return text_fail(why, "%s is no label's value",
                             QUOTED_BYTES(label.chars, label.length));
        }
        add_label(labels, label);
    }
    return true;
}

static const struct topology_source {
    const char *name, *variable;
    bool (*read)(const char *value, struct text *labels, struct text *why);
} SOURCES[] = {
    {"Slurm", "SLURM_TOPOLOGY_ADDR", read_slurm},
    {"Kubernetes", "MUSTER_POD_TOPOLOGY", read_kubernetes},
};

static void read_source(const struct topology_source *source, struct topology *topology)
{
    const char *value = parse_env(source->variable);
    struct text labels = {0};
    struct text why;
    if (value == NULL) {
        return;
    }
    if (!source->read(value, &labels, &why) ||
        (labels.length > LONGEST_NAME &&
         !text_fail(&why, "it is longer than %d bytes", LONGEST_NAME))) {
        text_fail(&topology->warning,
                  "%s is %s, which is ignored: %s; correct it, or set MUSTER_TOPOLOGY",
                  source->variable, QUOTED(value), why.chars);
    } else if (labels.length > 0) {
        memcpy(topology->labels, labels.chars, labels.length + 1);
        snprintf(topology->source, sizeof topology->source, "%s", source->name);
    }
}

/* An empty label is most often a shell variable that was not set. */
static void check_given(struct topology *topology)
{
    struct span rest = span_of(topology->labels);
    bool has_gap = rest.chars[rest.length - 1] == '/';
    while (rest.length > 0 && !has_gap) {
        has_gap = take_part(&rest, '/').length == 0;
    }
    if (has_gap) {
        text_fail(&topology->warning,
                  "MUSTER_TOPOLOGY is %s, which has an empty label, so this node may not be ranked "
                  "beside its neighbours; write it like spine1/rack7",
                  QUOTED(topology->labels));
    }
}

void topology_read(struct topology *topology)
{
    topology->is_given = topology->labels[0] != '\0';
    if (topology->is_given) {
        snprintf(topology->source, sizeof topology->source, "MUSTER_TOPOLOGY");
        check_given(topology);
    }
    for (size_t i = 0; i < LENGTH(SOURCES) && topology->labels[0] == '\0'; i++) {
        read_source(&SOURCES[i], topology);
    }
}

void topology_add_nvlink(struct topology *topology, const char *domain)
{
    struct text labels = {0};
    add_label(&labels, span_of(topology->labels));
    add_label(&labels, span_of(domain));
    if (labels.length <= LONGEST_NAME) {
        size_t length = strlen(topology->source);
        memcpy(topology->labels, labels.chars, labels.length + 1);
        snprintf(topology->source + length, sizeof topology->source - length, "%s" NVLINK_SOURCE,
                 length > 0 ? "+" : "");
    }
}
