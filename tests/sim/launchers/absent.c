/* What the agent also calls, and the simulator has no use for. */
#include "run/agent/control.h"
#include "run/check/checker.h"
#include "run/os/process.h"
#include "run/output/error_file.h"
#include "run/output/say.h"
#include "run/workers/worker_group.h"

/* NOLINTBEGIN(misc-unused-parameters, readability-non-const-parameter) */
#pragma GCC diagnostic ignored "-Wunused-parameter"

struct gateway *worker_group_gateway(const struct worker_group *group)
{
    return NULL;
}
void worker_group_check_stopped(struct worker_group *group)
{
}
struct sampler *worker_group_sampler(const struct worker_group *group)
{
    return NULL;
}
void sampler_on_request(struct sampler *sampler, const Wire__SampleRequest *request)
{
}
void sampler_on_welcome(struct sampler *sampler)
{
}
struct checker *checker_new(struct event_base *base, struct link *link, uint32_t workers)
{
    return NULL;
}
void checker_free(struct checker *checker)
{
}
uint16_t checker_listen(struct checker *checker, bool loopback_only)
{
    return 0;
}
void checker_on_request(struct checker *checker, const Wire__Check *check, const char *store_host,
                        bool gpus_are_free)
{
}
void checker_stop(struct checker *checker)
{
}
struct control *control_new(const struct control_config *config)
{
    return (struct control *)config->base;
}
bool control_is_acting(const struct control *control)
{
    return false;
}
void control_free(struct control *control)
{
}
void control_hang_up(struct control *control)
{
}
void worker_group_resume_output(struct worker_group *group)
{
}
bool gateway_is_needed(struct gateway *gateway)
{
    return false;
}
void gateway_noticed(struct gateway *gateway, const Wire__Notice *notice)
{
}
void gateway_held(struct gateway *gateway, uint32_t ms)
{
}
void gateway_pinging(struct gateway *gateway, Wire__Ping *ping)
{
}
void gateway_broken(struct gateway *gateway, const muster_error *error)
{
}
void keeper_watch_standbys(struct keeper *keeper, struct event_base *base, struct event *changed)
{
}
bool keeper_is_warm(const struct keeper *keeper)
{
    return false;
}
void master_init(struct master *master, const struct options *options, const struct store *store)
{
}
bool master_stays_on_loopback(const struct master *master, const struct link *link)
{
    return false;
}
bool master_offer(struct master *master, const struct link *link, int pin, struct text *why)
{
    return true;
}
bool master_accept_choice(struct master *master, const Wire__Joined *joined)
{
    return true;
}
void master_release(struct master *master)
{
}
void store_stop_when_idle(const struct store *store, bool closes)
{
}
void say_quoting(const void *lines, size_t size)
{
}
void error_file_write(const struct link *link, const char *original, const char *cause,
                      const void *detail, size_t detail_size, int exit_code)
{
}
struct phrase phrase_signal(int signal)
{
    return phrase_of("signal %d", signal);
}
/* NOLINTEND(misc-unused-parameters, readability-non-const-parameter) */
