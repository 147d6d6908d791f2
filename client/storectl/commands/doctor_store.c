/* Checks whether a job could use the store from here: addresses, TLS, token and capacity. */
#include <inttypes.h>
#include <sys/stat.h>
#include <time.h>

#include "base/file.h"
#include "proto/address.h"
#include "proto/token.h"
#include "proto/token_file.h"
#include "storectl/commands/doctor.h"

enum {
    SOON_SECONDS = 7 * 24 * 3600
};

/* The result of asking one address for its status. */
struct store_probe {
    enum exit_status status;
    bool is_guest; /* A private store answered, but tells its status only to its own user and host.
                    */
    struct text failure;
    struct phrase about;
    struct text cannot_write;
    uint64_t most_clients;
    uint32_t backlog;
    struct tls_lifetimes lifetimes;
};

static enum exit_status save_status(struct cli *cli, const Wire__Reply *reply, void *context)
{
    struct store_probe *probe = context;
    const struct tls *tls = link_tls(cli->link);
    probe->lifetimes =
        tls != NULL ? tls_lifetimes(tls) : (struct tls_lifetimes){INT64_MAX, INT64_MAX};
    const Wire__Status *status = reply->status;
    if (status != NULL) {
        probe->about = phrase_of("musterd %s, up for %s", ESCAPED(status->version),
                                 DURATION(status->uptime_ms));
        probe->most_clients = status->max_connections;
        probe->backlog = status->backlog;
        text_add_printable(&probe->cannot_write, status->cannot_write);
    }
    return EXIT_OK;
}

static void probe_address(const struct cli *cli, const struct address *address,
                          struct store_probe *probe)
{
    struct text addr = {0};
    if (address->is_unix) {
        text_add(&addr, "unix:%s", address->name);
    } else {
        text_add(&addr, "%s", ADDRESS(address));
    }
    struct cli single = *cli;
    single.addr = addr.chars;
    single.job = "";
    single.failure = &probe->failure;
    Wire__StatusQuery query = WIRE__STATUS_QUERY__INIT;
    query.no_jobs = true;
    probe->status = cli_request(&single, REQUEST(STATUS, status, &query), save_status, probe);
    const Wire__Welcome *welcome = single.link != NULL ? link_welcome(single.link) : NULL;
    if (probe->status == EXIT_DENIED && welcome != NULL && welcome->is_private) {
        probe->status = EXIT_OK;
        probe->is_guest = true;
        probe->about = phrase_of("a launcher's private store");
        probe->lifetimes = (struct tls_lifetimes){INT64_MAX, INT64_MAX};
    }
    cli_disconnect(&single);
}

/* Names the check that failed, going by the link's error message. */
static const char *failed_check(const struct store_probe *probe)
{
    const char *words = probe->failure.chars;
    if (strstr(words, "TLS") != NULL || strstr(words, "certificate") != NULL) {
        return "tls";
    }
    return probe->status == EXIT_DENIED || strstr(words, "token") != NULL ? "token" : "address";
}

static void check_tls(struct doctor *doctor, const struct address *address,
                      struct tls_lifetimes lifetimes)
{
    const struct tls_files *files = &doctor->cli->environment.credentials.tls;
    if (lifetimes.own < SOON_SECONDS) {
        doctor_report(doctor, "tls", CHECK_WARNING, "renew it",
                      "the certificate in MUSTER_TLS_CERT expires in %s",
                      DURATION((uint64_t)lifetimes.own * 1000));
    }
    if (lifetimes.peer < SOON_SECONDS) {
        doctor_report(doctor, "tls", CHECK_WARNING,
                      "renew it, or from then on no client can connect or reconnect",
                      "the certificate of %s, or one that vouches for it, expires in %s",
                      ADDRESS(address), DURATION((uint64_t)lifetimes.peer * 1000));
    } else if (address->is_tls) {
        doctor_report(doctor, "tls", CHECK_OK, "", "the certificate of %s is trusted",
                      ADDRESS(address));
    } else if (!address->is_unix && (files->ca != NULL || files->cert != NULL)) {
        doctor_report(doctor, "tls", CHECK_WARNING, "give the store --tls-cert, and use tls://",
                      "MUSTER_TLS_* is set, but %s is reached without TLS", ADDRESS(address));
    } else if (!address_is_loopback(address)) {
        doctor_report(doctor, "tls", CHECK_WARNING,
                      "unless you trust the network, give the store --tls-cert and use tls://",
                      "tokens and keys travel to %s unencrypted", ADDRESS(address));
    } else {
        doctor_report(doctor, "tls", CHECK_OK, "", "%s is on this machine, and needs none",
                      ADDRESS(address));
    }
}

static void check_job_token(struct doctor *doctor, const struct token *token)
{
    const char *job = doctor->cli->job;
    job = job[0] != '\0' ? job : doctor->cli->environment.job;
    int64_t left = token->expires != 0 ? MAX(token->expires - time(NULL), 0) : INT64_MAX;
    if (job[0] != '\0' && strcmp(job, token->job) != 0) {
        doctor_report(doctor, "token", CHECK_FAILURE,
                      "use that name, or get this job its own with `storectl token`",
                      "the token is for job %s, not %s", QUOTED(token->job), QUOTED(job));
    } else if (left < SOON_SECONDS) {
        doctor_report(doctor, "token", CHECK_WARNING,
                      "if the job runs longer, make a new one with `storectl token`",
                      "the token of job %s expires in %s", QUOTED(token->job),
                      DURATION((uint64_t)left * 1000));
    } else {
        doctor_report(doctor, "token", token->read_only ? CHECK_NOTE : CHECK_OK,
                      token->read_only ? "workers need one made without --read-only" : "",
                      "the store accepts the%s token of job %s",
                      token->read_only ? " read-only" : "", QUOTED(token->job));
    }
}

/* A store without tokens welcomes any token, so only a request without one tells. */
static bool serves_without_token(const struct doctor *doctor, const struct address *address)
{
    struct cli tokenless = *doctor->cli;
    tokenless.environment.credentials.token = NULL;
    tokenless.environment.credentials.token_file = NULL;
    struct store_probe probe = {0};
    probe_address(&tokenless, address, &probe);
    return probe.status == EXIT_OK;
}

static void check_token(struct doctor *doctor, const struct address *address)
{
    const struct credentials *credentials = &doctor->cli->environment.credentials;
    char chars[LONGEST_TOKEN + 1] = "";
    struct text why;
    struct token token;
    token_choose(credentials->token, credentials->token_file, chars, &why);
    if (chars[0] == '\0' || serves_without_token(doctor, address)) {
        doctor_report(doctor, "token", address_is_loopback(address) ? CHECK_OK : CHECK_WARNING,
                      address_is_loopback(address)
                          ? ""
                          : "unless you trust the network, give it --token-file",
                      "the store asks for none%s",
                      chars[0] != '\0' ? ", and ignores the one that is set" : "");
    } else if (token_parse(chars, strlen(chars), &token)) {
        check_job_token(doctor, &token);
    } else {
        doctor_report(doctor, "token", CHECK_OK, "", "the store accepts the token");
    }
    explicit_bzero(chars, sizeof chars);
    struct stat file;
    if (credentials->token == NULL && credentials->token_file != NULL &&
        stat(file_path_trimmed(credentials->token_file).chars, &file) == 0 &&
        (file.st_mode & S_IROTH) != 0) {
        doctor_report(doctor, "token", CHECK_WARNING, "run `chmod o-r` on it",
                      "every user may read %s", QUOTED(credentials->token_file));
    }
}

static void check_capacity(struct doctor *doctor, const struct store_probe *probe)
{
    bool enough = probe->most_clients >= doctor->clients;
    doctor_report(doctor, "descriptors", enough ? CHECK_OK : CHECK_FAILURE,
                  enough ? ""
                         : PHRASE("for %u, raise its `ulimit -Hn` or LimitNOFILE=, and "
                                  "--max-connections if that is set",
                                  doctor->clients),
                  "the store has room for %" PRIu64 " connections", probe->most_clients);
    enough = probe->backlog >= doctor->clients;
    doctor_report(doctor, "backlog", enough ? CHECK_OK : CHECK_WARNING,
                  enough ? ""
                         : PHRASE("more that start together connect late, so raise its machine's "
                                  "net.core.somaxconn, and --backlog if that is set, to %u",
                                  doctor->clients),
                  "%u clients can queue to connect to the store", probe->backlog);
}

static void report_probes(struct doctor *doctor, const struct address *addresses,
                          const struct store_probe *probes, size_t count)
{
    size_t served = 0;
    while (served < count && probes[served].status != EXIT_OK) {
        served++;
    }
    for (size_t i = 0; i < count; i++) {
        if (probes[i].cannot_write.length > 0) {
            doctor_report(doctor, "address", CHECK_FAILURE, "",
                          "%s leads to a store that takes no changes: %s", ADDRESS(&addresses[i]),
                          probes[i].cannot_write.chars);
        } else if (probes[i].status == EXIT_OK) {
            doctor_report(doctor, "address", CHECK_OK, "", "%s leads to %s", ADDRESS(&addresses[i]),
                          probes[i].about.chars);
        } else {
            doctor_report(doctor, failed_check(&probes[i]),
                          served < count ? CHECK_WARNING : CHECK_FAILURE, "", "%s",
                          probes[i].failure.chars);
        }
        /* A refusal or a standby says more than a silence does. */
        doctor->status = served < count ? doctor->status : MAX(doctor->status, probes[i].status);
    }
    if (served == count) {
        return;
    }
    check_tls(doctor, &addresses[served], probes[served].lifetimes);
    if (probes[served].is_guest) {
        doctor_report(doctor, "token", CHECK_NOTE, "to check its limits, run this there",
                      "the store has none, so it serves only its job's launchers, and its own user "
                      "on its own host");
    } else {
        check_token(doctor, &addresses[served]);
        check_capacity(doctor, &probes[served]);
    }
}

void doctor_check_store(struct doctor *doctor)
{
    struct address *addresses = NULL;
    size_t count = 0;
    struct text why;
    if (!address_parse_list(doctor->cli->addr, &addresses, &count, &why)) {
        doctor_report(doctor, "address", CHECK_FAILURE, "", "%s", why.chars);
        return;
    }
    struct store_probe *probes = calloc(count, sizeof *probes);
    if (probes == NULL) {
        doctor->status = print_error(EXIT_FAILED, "out of memory");
    } else {
        for (size_t i = 0; i < count; i++) {
            probe_address(doctor->cli, &addresses[i], &probes[i]);
        }
        report_probes(doctor, addresses, probes, count);
    }
    free(probes);
    free(addresses);
}
