/* `storectl links`: the links that a job has measured, as a heat map in rank order. */
#include <stdio.h>

#include "storectl/command.h"
#include "storectl/view.h"

enum {
    SCREEN_SIDE = 32,
    JSON_SIDE = 128,
    SLOWEST_SHOWN = 4
};

/* From the fastest to the slowest. */
static const struct shade {
    char sign;
    enum colour colour;
} SHADES[] = {{'.', GREEN}, {':', GREEN}, {'+', YELLOW}, {'#', RED}, {'@', RED}};

static struct phrase phrase_figure(uint64_t figure, const char *const *units, size_t count)
{
    double value = (double)figure;
    size_t unit = 0;
    for (; value >= 999.5 && unit + 1 < count; unit++) {
        value /= 1000;
    }
    return phrase_of("%.3g %s", value, units[unit]);
}

static struct phrase phrase_rate(uint64_t bytes_per_second)
{
    static const char *const UNITS[] = {"B/s", "kB/s", "MB/s", "GB/s", "TB/s"};
    return bytes_per_second > 0 ? phrase_figure(bytes_per_second, UNITS, LENGTH(UNITS))
                                : phrase_of("broken");
}

static struct phrase phrase_latency(uint64_t ns)
{
    static const char *const UNITS[] = {"ns", "us", "ms", "s"};
    return ns > 0 ? phrase_figure(ns, UNITS, LENGTH(UNITS)) : (struct phrase){0};
}

static bool is_profile(const Wire__LinkMap *map)
{
    return strcmp(map->kind, "profile") == 0;
}

/* Such as "0-31 node0..node3". */
static struct phrase phrase_row(const Wire__LinkMap *map, const Wire__LinkRow *row)
{
    bool has_more = strcmp(row->first_host, row->last_host) != 0;
    return phrase_of("%s%s%s%s%s", is_profile(map) ? WIRE_RANKS(row->ranks) : "",
                     is_profile(map) && row->first_host[0] != '\0' ? " " : "",
                     ESCAPED(row->first_host), has_more ? ".." : "",
                     has_more ? ESCAPED(row->last_host) : "");
}

/* Prints a map with few rows as a table of rates. */
static enum exit_status print_figures(const Wire__LinkMap *map)
{
    struct grid grid = {0};
    struct phrase phrases[MOST_COLUMNS];
    const char *cells[MOST_COLUMNS] = {""};
    for (size_t column = 0; column < map->n_rows; column++) {
        const Wire__LinkRow *row = map->rows[column];
        phrases[column + 1] =
            is_profile(map) ? phrase_wire_ranks(row->ranks) : phrase_row(map, row);
        cells[column + 1] = phrases[column + 1].chars;
    }
    grid_add(&grid, BOLD, cells, map->n_rows + 1);
    for (size_t row = 0, cell = 0; row < map->n_rows; row++) {
        phrases[0] = phrase_row(map, map->rows[row]);
        cells[0] = phrases[0].chars;
        for (size_t column = 0; column < map->n_rows; column++, cell++) {
            char letter = map->cells[cell];
            phrases[column + 1] =
                phrase_of("%s%s", letter == 'e' ? "~" : "",
                          letter == '-' ? "-" : phrase_rate(map->bytes_per_second[cell]).chars);
        }
        grid_add(&grid, PLAIN, cells, map->n_rows + 1);
    }
    enum exit_status status = grid_print(&grid);
    if (strchr(map->cells, 'e') != NULL) {
        puts("~ marks an estimate.");
    }
    return status;
}

/* Sets the rate at which each shade starts. A factor of 2 or more between them hides noise. */
static void choose_floors(const Wire__LinkMap *map, uint64_t floors[LENGTH(SHADES)])
{
    uint64_t fastest = 0;
    uint64_t slowest = UINT64_MAX;
    for (size_t i = 0; i < map->n_bytes_per_second; i++) {
        fastest = MAX(fastest, map->bytes_per_second[i]);
        slowest = map->bytes_per_second[i] > 0 ? MIN(slowest, map->bytes_per_second[i]) : slowest;
    }
    uint64_t factor = 1;
    do {
        factor++;
        for (size_t i = 0; i < LENGTH(SHADES); i++) {
            floors[i] = (i == 0 ? fastest : floors[i - 1]) / factor;
        }
    } while (floors[LENGTH(SHADES) - 1] >= slowest);
}

static size_t shade_of(const uint64_t *floors, uint64_t bytes_per_second)
{
    size_t shade = 0;
    while (shade + 1 < LENGTH(SHADES) && bytes_per_second <= floors[shade]) {
        shade++;
    }
    return shade;
}

static void print_shades(const Wire__LinkMap *map)
{
    uint64_t floors[LENGTH(SHADES)];
    bool used[LENGTH(SHADES)] = {0};
    choose_floors(map, floors);
    for (size_t row = 0, cell = 0; row < map->n_rows; row++) {
        for (size_t column = 0; column < map->n_rows; column++, cell++) {
            char letter = map->cells[cell];
            size_t shade = shade_of(floors, map->bytes_per_second[cell]);
            char sign = SHADES[shade].sign;
            if (letter == 'm' || letter == 'e') {
                screen_print(SHADES[shade].colour, "%c%c", sign, letter == 'm' ? sign : ' ');
                used[shade] = true;
            } else {
                screen_print(letter == 'x' ? RED : PLAIN, letter == 'x' ? "XX" : "  ");
            }
        }
        printf("| %s\n", phrase_row(map, map->rows[row]).chars);
    }
    for (size_t i = 0; i < LENGTH(SHADES); i++) {
        if (used[i]) {
            screen_print(SHADES[i].colour, "%c%c", SHADES[i].sign, SHADES[i].sign);
            printf(" over %s   ", phrase_rate(MAX(floors[i], 1)).chars);
        }
    }
    printf("XX broken\nColumns are in the order of the rows.%s%s\n",
           map->per_row > 1 ? " A cell shows its slowest link." : "",
           strchr(map->cells, 'e') != NULL ? " A single sign is an estimate." : "");
}

static enum exit_status print_lists(const Wire__LinkMap *map)
{
    struct grid levels = {.heading = "levels"};
    for (size_t i = 0; i < map->n_levels; i++) {
        const Wire__LevelStatus *level = map->levels[i];
        GRID_ADD(&levels, PLAIN,
                 PHRASE("%u cluster%s", level->cluster_count, PLURAL(level->cluster_count)),
                 phrase_rate(level->bytes_per_second).chars,
                 phrase_latency(level->latency_ns).chars);
    }
    struct grid slowest = {.heading = "slowest"};
    for (size_t i = 0; i < MIN(map->n_slowest, SLOWEST_SHOWN); i++) {
        const Wire__NamedLink *link = map->slowest[i];
        GRID_ADD(&slowest, link->bytes_per_second == 0 ? RED : PLAIN, ESCAPED(link->a),
                 ESCAPED(link->b), phrase_rate(link->bytes_per_second).chars,
                 phrase_latency(link->latency_ns).chars);
    }
    enum exit_status first = grid_print(&levels);
    enum exit_status second = grid_print(&slowest);
    return first != EXIT_OK ? first : second;
}

static enum exit_status print_map(const Wire__LinkMap *map)
{
    size_t cells = map->n_rows * map->n_rows;
    if (strlen(map->cells) != cells || map->n_bytes_per_second != cells) {
        return print_error(EXIT_FAILED, "the store's map of links is not square");
    }
    struct text title = {0};
    text_add(&title, "%s of %u %s%s", map->kind, map->size, is_profile(map) ? "rank" : "node",
             PLURAL(map->size));
    text_add(&title, map->backend[0] != '\0' ? " over %s" : "%s", ESCAPED(map->backend));
    text_add(&title, "%s, %s ago: %u pair%s",
             map->generation > 0 ? PHRASE(" in generation %u", map->generation) : "",
             DURATION(map->age_ms), map->pair_count, PLURAL(map->pair_count));
    if (map->pair_count > 0) {
        text_add(&title, ", median %s", phrase_rate(map->median_bytes_per_second).chars);
    }
    screen_print(BOLD, "%s", title.chars);
    putchar('\n');
    enum exit_status status = EXIT_OK;
    if (map->n_rows < MOST_COLUMNS) {
        status = print_figures(map);
    } else {
        print_shades(map);
    }
    return status != EXIT_OK ? status : print_lists(map);
}

static enum exit_status print_links(struct cli *cli, const Wire__Reply *reply, void *context)
{
    const Wire__LinkQuery *query = context;
    const Wire__LinkMaps *links = reply->links;
    if (links == NULL) {
        return print_error(EXIT_FAILED, "the store's reply has no links");
    }
    if (cli->json) {
        return json_print(view_json_of_fields(&links->base, FIELDS("maps")));
    }
    if (links->n_maps == 0) {
        printf("job %s has measured no links; call group.profile() or muster_profile(), or start "
               "it with muster-run --check-nodes\n",
               QUOTED(query->job));
    }
    enum exit_status status = EXIT_OK;
    for (size_t i = 0; i < links->n_maps && status == EXIT_OK; i++) {
        fputs(i > 0 ? "\n" : "", stdout);
        status = print_map(links->maps[i]);
    }
    return status;
}

static enum exit_status run_links(struct cli *cli)
{
    Wire__LinkQuery query = WIRE__LINK_QUERY__INIT;
    query.side = cli->json ? JSON_SIDE : SCREEN_SIDE;
    enum exit_status status = view_find_job(cli, &query.job);
    return status == EXIT_OK ? cli_request(cli, REQUEST(LINKS, links, &query), print_links, &query)
                             : status;
}

const struct subcommand COMMAND_LINKS = {
    .name = "links",
    .usage = "[JOB]",
    .summary = "draw the links that a job has measured as a heat map, in rank order",
    .most_arguments = 1,
    .run = run_links,
};
