/* Handles the Links request by drawing heat maps. */
#include "server/core/status/link_maps.h"

#include "server/core/status/parts.h"

enum {
    DEFAULT_SIDE = 32,
    LONGEST_SIDE = 128,
    SLOWEST_LISTED = 8
};

static const uint32_t NO_RANK = UINT32_MAX;

/* A rank of a profile, or a host of the node checks. */
struct link_endpoint {
    const char *host; /* Empty if unknown. */
    uint32_t rank;    /* For a host, its first rank, or NO_RANK if it is outside the world. */
    uint32_t place;   /* Its position when all are in rank order. */
};

/* What a map is drawn from. */
struct table_of_links {
    struct link_endpoint *ends;
    uint32_t size;
    const struct measured_link *pairs; /* The slowest first. */
    size_t pair_count;
    const struct link_profile *profile; /* NULL for node checks. */
};

static int compare_places(const void *left, const void *right)
{
    const struct link_endpoint *a = *(struct link_endpoint *const *)left;
    const struct link_endpoint *b = *(struct link_endpoint *const *)right;
    return a->rank != b->rank ? COMPARE(a->rank, b->rank) : text_compare_natural(a->host, b->host);
}

/* Sets each end's place, and lists the ends by that. */
static struct link_endpoint **order_ends(struct arena *arena, const struct table_of_links *table)
{
    struct link_endpoint **order = NEW_LIST(arena, table->size);
    if (order == NULL) {
        return NULL;
    }
    for (uint32_t i = 0; i < table->size; i++) {
        order[i] = &table->ends[i];
    }
    qsort(order, table->size, sizeof(struct link_endpoint *), compare_places);
    for (uint32_t i = 0; i < table->size; i++) {
        order[i]->place = i;
    }
    return order;
}

static char *name_end(struct arena *arena, const struct table_of_links *table,
                      const struct link_endpoint *end)
{
    if (table->profile == NULL) {
        return wire_string(end->host);
    }
    struct text name = {0};
    text_add(&name, end->host[0] != '\0' ? "rank %u (%s)" : "rank %u", end->rank, end->host);
    return arena_string(arena, name.chars);
}

static Wire__LinkRow *describe_row(struct arena *arena, const struct table_of_links *table,
                                   struct link_endpoint **ends, uint32_t count)
{
    Wire__LinkRow row = WIRE__LINK_ROW__INIT;
    row.first_host = wire_string(ends[0]->host);
    row.last_host = wire_string(ends[count - 1]->host);
    struct ranks ranks = {0};
    for (uint32_t i = 0; i < count && table->profile != NULL; i++) {
        ranks_add(&ranks, ends[i]->rank);
    }
    row.ranks = status_take_ranks(arena, &ranks, MOST_RUNS);
    return arena_copy(arena, &row, sizeof row);
}

/* Sets a cell and its mirror image, because a link has one speed in both directions. */
static void set_cell(Wire__LinkMap *map, size_t row, size_t column, char letter,
                     struct link_speed speed)
{
    const size_t cells[] = {row * map->n_rows + column, column * map->n_rows + row};
    for (size_t i = 0; i < LENGTH(cells); i++) {
        map->cells[cells[i]] = letter;
        map->latency_ns[cells[i]] = speed.latency_ns;
        map->bytes_per_second[cells[i]] = speed.bytes_per_second;
    }
}

/* Gives each cell the figures of the first level at which all its ranks share a cluster. */
static void estimate_cells(Wire__LinkMap *map, const struct table_of_links *table,
                           struct link_endpoint **order)
{
    const int64_t mixed = -1;
    for (size_t i = table->profile->level_count; i-- > 0;) {
        const struct link_level *level = &table->profile->levels[i];
        int64_t clusters[LONGEST_SIDE] = {0};
        for (uint32_t place = 0; place < table->size && level->clusters != NULL; place++) {
            int64_t own = level->clusters[order[place] - table->ends];
            int64_t *row = &clusters[place / map->per_row];
            *row = place % map->per_row == 0 || *row == own ? own : mixed;
        }
        for (uint32_t row = 0; row < map->n_rows; row++) {
            bool is_alone = MIN(map->per_row, table->size - row * map->per_row) == 1;
            for (uint32_t column = is_alone ? row + 1 : row; column < map->n_rows; column++) {
                if (clusters[row] != mixed && clusters[row] == clusters[column]) {
                    set_cell(map, row, column, 'e', level->speed);
                }
            }
        }
    }
}

static void add_measured_cells(Wire__LinkMap *map, const struct table_of_links *table)
{
    for (size_t i = 0; i < table->pair_count; i++) {
        const struct measured_link *pair = &table->pairs[i];
        size_t row = table->ends[pair->a].place / map->per_row;
        size_t column = table->ends[pair->b].place / map->per_row;
        size_t cell = row * map->n_rows + column;
        /* A cell of many pairs may have been sampled only at a faster level than its slowest. */
        bool hides_slower = map->per_row > 1 && map->cells[cell] == 'e' &&
                            pair->speed.bytes_per_second / 2 > map->bytes_per_second[cell];
        if (strchr("-e", map->cells[cell]) != NULL && !hides_slower) {
            set_cell(map, row, column, pair->speed.bytes_per_second > 0 ? 'm' : 'x', pair->speed);
        }
    }
}

static void add_slowest(struct arena *arena, Wire__LinkMap *map, const struct table_of_links *table)
{
    map->slowest = NEW_LIST(arena, SLOWEST_LISTED);
    for (size_t i = 0; i < MIN(table->pair_count, SLOWEST_LISTED) && map->slowest != NULL; i++) {
        const struct measured_link *pair = &table->pairs[i];
        const struct link_endpoint *a = &table->ends[pair->a];
        const struct link_endpoint *b = &table->ends[pair->b];
        Wire__NamedLink link = WIRE__NAMED_LINK__INIT;
        link.a = name_end(arena, table, a->place < b->place ? a : b);
        link.b = name_end(arena, table, a->place < b->place ? b : a);
        link.latency_ns = pair->speed.latency_ns;
        link.bytes_per_second = pair->speed.bytes_per_second;
        map->slowest[map->n_slowest++] = arena_copy(arena, &link, sizeof link);
    }
}

/* Returns NULL if out of memory. */
static Wire__LinkMap *draw(struct arena *arena, const struct table_of_links *table, uint32_t side)
{
    Wire__LinkMap map = WIRE__LINK_MAP__INIT;
    map.size = table->size;
    map.pair_count = (uint32_t)table->pair_count;
    map.per_row = MAX((table->size + side - 1) / side, 1);
    map.n_rows = (table->size + map.per_row - 1) / map.per_row;
    size_t cells = map.n_latency_ns = map.n_bytes_per_second = map.n_rows * map.n_rows;
    map.rows = NEW_LIST(arena, map.n_rows);
    map.cells = arena_alloc(arena, cells + 1);
    map.latency_ns = arena_alloc(arena, cells * sizeof(uint64_t));
    map.bytes_per_second = arena_alloc(arena, cells * sizeof(uint64_t));
    struct link_endpoint **order = order_ends(arena, table);
    if (arena->exhausted) {
        return NULL;
    }
    for (uint32_t row = 0, first = 0; row < map.n_rows; row++, first += map.per_row) {
        map.rows[row] =
            describe_row(arena, table, order + first, MIN(map.per_row, table->size - first));
        for (uint32_t column = row; column < map.n_rows; column++) {
            set_cell(&map, row, column, '-', (struct link_speed){0});
        }
    }
    map.cells[cells] = '\0';
    if (table->profile != NULL) {
        estimate_cells(&map, table, order);
    }
    add_measured_cells(&map, table);
    add_slowest(arena, &map, table);
    if (table->pair_count > 0) {
        map.median_bytes_per_second = table->pairs[table->pair_count / 2].speed.bytes_per_second;
    }
    return arena_copy(arena, &map, sizeof map);
}

static Wire__LevelStatus *describe_level(struct arena *arena, const struct link_level *level)
{
    Wire__LevelStatus status = WIRE__LEVEL_STATUS__INIT;
    status.cluster_count = level->cluster_count;
    status.latency_ns = level->speed.latency_ns;
    status.bytes_per_second = level->speed.bytes_per_second;
    return arena_copy(arena, &status, sizeof status);
}

static Wire__LinkMap *draw_profile(struct arena *arena, const struct job *job, uint32_t side)
{
    const struct link_profile *profile = job->links.profile;
    struct link_endpoint *ends = arena_alloc(arena, profile->size * sizeof *ends);
    if (ends == NULL) {
        return NULL;
    }
    /* A later generation may have those ranks on other hosts. */
    bool is_current = job->generation != NULL && job->generation->id == profile->generation_id;
    for (uint32_t i = 0; i < profile->size; i++) {
        uint32_t rank = profile->ranks[i];
        ends[i] = (struct link_endpoint){
            .host = is_current ? generation_participant(job->generation, rank)->host : "",
            .rank = rank};
    }
    struct table_of_links table = {ends, profile->size, profile->pairs, profile->pair_count,
                                   profile};
    Wire__LinkMap *map = draw(arena, &table, side);
    if (map == NULL) {
        return NULL;
    }
    map->kind = wire_string("profile");
    map->backend = wire_string(profile->backend);
    map->generation = profile->generation_number;
    map->age_ms = job->core->now_ms - profile->at_ms;
    map->levels = NEW_LIST(arena, profile->level_count);
    for (size_t i = 0; i < profile->level_count && map->levels != NULL; i++) {
        map->levels[map->n_levels++] = describe_level(arena, &profile->levels[i]);
    }
    return map;
}

static int compare_hosts(const void *left, const void *right)
{
    return strcmp(((const struct link_endpoint *)left)->host,
                  ((const struct link_endpoint *)right)->host);
}

static struct link_endpoint *find_host(const struct table_of_links *table, const char *host)
{
    return bsearch(&(struct link_endpoint){.host = host}, table->ends, table->size,
                   sizeof *table->ends, compare_hosts);
}

/* Fills the table's ends with each host that was checked, sorted for find_host(). */
static void list_hosts(const struct job *job, struct table_of_links *table)
{
    size_t count = 0;
    LIST_EACH (struct checked_link, check, &job->links.checks, in_links) {
        table->ends[count++] = (struct link_endpoint){.host = check->hosts, .rank = NO_RANK};
        table->ends[count++] = (struct link_endpoint){.host = check->second, .rank = NO_RANK};
    }
    qsort(table->ends, count, sizeof *table->ends, compare_hosts);
    for (size_t i = 0; i < count; i++) {
        if (i == 0 || compare_hosts(&table->ends[i], &table->ends[table->size - 1]) != 0) {
            table->ends[table->size++] = table->ends[i];
        }
    }
    for (uint32_t i = 0; job->generation != NULL && i < job->generation->participant_count; i++) {
        const struct participant *participant = job->generation->participants[i];
        struct link_endpoint *end = find_host(table, participant->host);
        if (end != NULL) {
            end->rank = MIN(end->rank, participant->first);
        }
    }
}

static Wire__LinkMap *draw_checks(struct arena *arena, const struct job *job, uint32_t side)
{
    size_t count = job->links.checks_by_hosts.count;
    struct measured_link *pairs = arena_alloc(arena, count * sizeof *pairs);
    struct table_of_links table = {
        .ends = arena_alloc(arena, 2 * count * sizeof(struct link_endpoint)), .pairs = pairs};
    if (arena->exhausted) {
        return NULL;
    }
    list_hosts(job, &table);
    uint64_t latest_ms = 0;
    LIST_EACH (struct checked_link, check, &job->links.checks, in_links) {
        pairs[table.pair_count++] = (struct measured_link){
            (uint32_t)(find_host(&table, check->hosts) - table.ends),
            (uint32_t)(find_host(&table, check->second) - table.ends), check->speed};
        latest_ms = check->at_ms;
    }
    qsort(pairs, count, sizeof *pairs, compare_measured_links);
    Wire__LinkMap *map = draw(arena, &table, side);
    if (map != NULL) {
        map->kind = wire_string("node check");
        map->age_ms = job->core->now_ms - latest_ms;
    }
    return map;
}

void link_maps_query(struct call *call, const Wire__Request *request)
{
    const Wire__LinkQuery *query = request->links;
    struct core *core = call_session(call)->core;
    const struct job *job =
        query->job[0] != '\0' ? job_find(core, query->job) : call_session(call)->job;
    if (job == NULL) {
        call_settle(call, job_unknown(query->job));
        return;
    }
    uint32_t side = query->side != 0 ? MIN(query->side, LONGEST_SIDE) : DEFAULT_SIDE;
    const uint64_t state[] = {job->links.changes, job->generation ? job->generation->id : 0, side};
    struct arena arena = {0};
    Wire__LinkMap *maps[2];
    Wire__LinkMaps links = WIRE__LINK_MAPS__INIT;
    links.id = (uint32_t)hash_bytes(&core->config.seed, state, sizeof state) | 1;
    links.maps = maps;
    if (links.id != query->known && job->links.profile != NULL) {
        maps[links.n_maps++] = draw_profile(&arena, job, side);
    }
    if (links.id != query->known && !list_empty(&job->links.checks)) {
        maps[links.n_maps++] = draw_checks(&arena, job, side);
    }
    call_settle(call, arena.exhausted ? NULL : OUTCOME(.links = &links));
    arena_free(&arena);
}
