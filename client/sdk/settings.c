/* Completes a caller's config from the environment and the defaults, and checks it. */
#include "sdk/settings.h"

#include <stdio.h>
#include <unistd.h>

#include "base/parse.h"
#include "common/sized.h"
#include "proto/address.h"

static const char *either(const char *given, const char *otherwise)
{
    return given != NULL && given[0] != '\0' ? given : otherwise;
}

uint32_t timeout_or(int64_t given_ms, uint32_t default_ms)
{
    return given_ms < 0 ? default_ms : (uint32_t)MIN(given_ms, WAIT_FOREVER - 1);
}

/*
 * Names the job after MASTER_ADDR and MASTER_PORT, which two jobs cannot share. A loopback address
 * is replaced by the host name, since each machine has its own.
 */
static void name_after_master(struct environment *environment)
{
    const char *host = parse_env("MASTER_ADDR");
    const char *port = parse_env("MASTER_PORT");
    struct address master;
    struct text why;
    if (host == NULL || port == NULL || !address_parse(host, strlen(host), 0, &master, &why)) {
        return;
    }
    char machine[LONGEST_NAME + 1] = "";
    gethostname(machine, LONGEST_NAME);
    snprintf(environment->job, sizeof environment->job, "%.240s:%.10s",
             address_is_loopback(&master) ? machine : master.name,
             environment_trimmed("MASTER_PORT", 10).chars);
}

/* A token and its file come from one place, as do a certificate and its key. */
static struct credentials choose_credentials(const muster_config *config,
                                             const struct credentials *environment)
{
    struct credentials chosen = *environment;
    if (either(config->token, either(config->token_file, NULL)) != NULL) {
        chosen.token = either(config->token, NULL);
        chosen.token_file = either(config->token_file, NULL);
    }
    chosen.tls.ca = either(config->tls_ca, environment->tls.ca);
    if (either(config->tls_cert, either(config->tls_key, NULL)) != NULL) {
        chosen.tls.cert = either(config->tls_cert, NULL);
        chosen.tls.key = either(config->tls_key, NULL);
    }
    return chosen;
}

muster_status settings_read(const muster_config *config, struct settings *settings,
                            muster_error *error)
{
    *settings = (struct settings){.config = MUSTER_CONFIG_INIT};
    muster_status status = sized_read(&settings->config, config, offsetof(muster_config, context),
                                      "MUSTER_CONFIG_INIT", error);
    if (status != MUSTER_OK) {
        return status;
    }
    config = &settings->config;
    struct environment *environment = &settings->environment;
    status = environment_read(environment, error);
    if (environment->job[0] == '\0') {
        name_after_master(environment);
    }
    if (config->attempt >= 0) {
        environment->attempt = (uint64_t)config->attempt;
        environment->requeues = 0;
    }
    environment->job_is_given = environment->job_is_given || either(config->job, NULL) != NULL;
    environment->host_is_given = environment->host_is_given || either(config->host, NULL) != NULL;
    settings->link = (struct link_config){
        .addr = either(config->addr, either(environment->addr, "127.0.0.1")),
        .job = either(config->job, environment->job),
        .credentials = choose_credentials(config, &environment->credentials),
        .lease_ms = timeout_or(config->lease_ms, environment->lease_ms),
    };
    settings->host = either(config->host, environment->host);
    settings->topology = either(config->topology, environment->topology.labels);
    settings->topology_source =
        settings->topology == config->topology ? "config" : environment->topology.source;
    settings->timeout_ms = timeout_or(config->timeout_ms, environment->timeout_ms);
    return status;
}

static muster_status check_numbers(const muster_config *config, const struct placement *placement,
                                   muster_error *error)
{
    if (placement->world_size == MUSTER_UNSET) {
        return error_set(error, MUSTER_INVALID,
                         "the world size is unknown; start this program with muster-run, torchrun, "
                         "mpirun or srun, "
                         "or set WORLD_SIZE or the config's world_size");
    }
    if (placement->world_size < 1) {
        return error_set(error, MUSTER_INVALID, "a world of %d is impossible; give 1 or more",
                         placement->world_size);
    }
    if (placement->rank < MUSTER_UNSET || placement->rank >= placement->world_size) {
        return error_set(error, MUSTER_INVALID,
                         "rank %d is out of range for a world of %d; give 0 to %d", placement->rank,
                         placement->world_size, placement->world_size - 1);
    }
    if (config->node_rank < MUSTER_UNSET) {
        return error_set(error, MUSTER_INVALID, "node rank %d is negative; give 0 or more",
                         config->node_rank);
    }
    bool threaded = config->threads > 1 || config->thread > 0;
    if (threaded && (config->thread < 0 || config->thread >= config->threads ||
                     config->threads > INT32_MAX / placement->world_size)) {
        return error_set(error, MUSTER_INVALID,
                         "thread %d of %d is out of range; give each thread its own index, from 0",
                         config->thread, config->threads);
    }
    return MUSTER_OK;
}

static int scale(int number, int threads, int thread)
{
    return number < 0 ? number : (int)MIN((int64_t)number * threads + thread, INT32_MAX);
}

muster_status settings_place(const struct settings *settings, struct placement *placement,
                             muster_error *error)
{
    const muster_config *config = &settings->config;
    struct placement given = {config->rank, config->world_size, MUSTER_UNSET, MUSTER_UNSET, NULL};
    muster_status status = environment_placement(
        placement, given.rank != MUSTER_UNSET && given.world_size != MUSTER_UNSET ? NULL : error);
    if (status != MUSTER_OK && (given.rank == MUSTER_UNSET || given.world_size == MUSTER_UNSET)) {
        return status;
    }
    /* A launcher's numbers describe its own world, and no other. */
    given.world_size = given.world_size != MUSTER_UNSET ? given.world_size : placement->world_size;
    if (status != MUSTER_OK || given.world_size != placement->world_size ||
        (given.rank != MUSTER_UNSET && given.rank != placement->rank)) {
        *placement = given;
    }
    status = check_numbers(config, placement, error);
    if (status == MUSTER_OK && config->threads > 1) {
        placement->rank = scale(placement->world_size == 1 ? 0 : placement->rank, config->threads,
                                config->thread);
        placement->local_rank = scale(placement->local_rank, config->threads, config->thread);
        placement->world_size = scale(placement->world_size, config->threads, 0);
        placement->local_size = scale(placement->local_size, config->threads, 0);
    }
    return status;
}
