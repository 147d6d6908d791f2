/* `storectl stacks`: where a job's workers are, each distinct stack once. */
#include <stdio.h>

#include "storectl/command.h"
#include "storectl/frames.h"
#include "storectl/rank_list.h"
#include "storectl/view.h"

/* A job of any size fits one screen. */
enum {
    SCREEN_LINES = 21,
    SHOWN_STACKS = 7,
    INDENT = 2
};

static struct ranks ranks;
static bool all;

static const struct flag RANKS_FLAG = {"ranks", "LIST", rank_list_read, &ranks,
                                       .help = "only these ranks, such as 3,6-9"};
static const struct flag ALL_FLAG = {"all", NULL, flag_read_bool, &all,
                                     .help = "every stack and frame, not what fits a screen"};

static void print_who(const Wire__Stack *stack)
{
    screen_print(BOLD, "%s%s", stack->who,
                 stack->rank_count > 1 ? PHRASE(", %u in all", stack->rank_count) : "");
    putchar('\n');
}

static void print_stacks(const Wire__Inspection *inspection)
{
    size_t count = inspection->n_stacks;
    size_t shown = all ? count : MIN(count, SHOWN_STACKS);
    size_t lines_left = SCREEN_LINES - MIN(shown, SCREEN_LINES);
    bool whole = shown == count;
    for (size_t i = 0; i < shown; i++) {
        /* The commonest is always shown, as that is what the others differ from. */
        bool is_last = i + 1 == shown;
        if (is_last && inspection->stack_count > shown) {
            size_t rest = inspection->stack_count - shown;
            printf("and %zu more stack%s, which --ranks can pick out\n", rest, PLURAL(rest));
        }
        const Wire__Stack *stack = inspection->stacks[is_last ? count - 1 : i];
        const Wire__Stack *other = inspection->stacks[is_last ? 0 : count - 1];
        size_t lines = all ? SIZE_MAX : lines_left / (shown - i);
        print_who(stack);
        whole &= frames_print(stack, other != stack ? other : NULL, lines, INDENT);
        lines_left -= all ? 0 : MIN(lines, stack->n_frames);
    }
    if (!whole) {
        puts("Innermost first; (+N) counts frames that are left out. --all shows everything.");
    }
}

static enum exit_status print_inspection(struct cli *cli, const Wire__Reply *reply, void *context)
{
    (void)context;
    if (reply->inspection == NULL) {
        return print_error(EXIT_FAILED, "the store's reply has no stacks");
    }
    if (cli->json) {
        return json_print(
            view_json_of_fields(&reply->inspection->base, FIELDS("stack_count", "stacks")));
    }
    print_stacks(reply->inspection);
    return EXIT_OK;
}

static enum exit_status run_stacks(struct cli *cli)
{
    Wire__Ranks wire = wire_ranks(&ranks);
    Wire__Inspect inspect = WIRE__INSPECT__INIT;
    inspect.ranks = &wire;
    enum exit_status status = view_find_job(cli, &inspect.job);
    return status == EXIT_OK
               ? cli_request(cli, REQUEST(INSPECT, inspect, &inspect), print_inspection, NULL)
               : status;
}

const struct subcommand COMMAND_STACKS = {
    .name = "stacks",
    .usage = "[JOB]",
    .summary = "show where a job's workers are: each distinct stack once, rarest first",
    .most_arguments = 1,
    .flags = {&RANKS_FLAG, &ALL_FLAG},
    .run = run_stacks,
};
