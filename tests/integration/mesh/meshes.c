/* Meshes of 8 ranks, and their groups. */
#include "scenario.h"

static muster_mesh *open_bare(struct rank *me, muster_group *parent, const char *shape,
                              const muster_layout_config *layout)
{
    muster_mesh_config config = MUSTER_MESH_CONFIG_INIT;
    config.comm_axes = "";
    config.layout = layout;
    muster_mesh *mesh = NULL;
    OK(muster_mesh_open(parent, shape, &config, &mesh, WHY));
    return mesh;
}

static muster_group *group_of(struct rank *me, muster_mesh *mesh, const char *axes)
{
    muster_group *group = NULL;
    OK(muster_mesh_group(mesh, axes, &group, WHY));
    return group;
}

/* Both by the caller's own reckoning, and by what the members say through the store. */
static void expect_members(struct rank *me, muster_group *group, int count, const int *expected)
{
    int ranks[8];
    muster_list said;
    EXPECT(group != NULL && muster_size(group) == count);
    OK(muster_group_ranks(group, ranks, WHY));
    OK(muster_allgather(group, NULL, muster_data(&me->rank, sizeof me->rank), WAIT, &said, WHY));
    for (int i = 0; i < count; i++) {
        EXPECT(ranks[i] == expected[i] && memcmp(said.items[i].data, &ranks[i], sizeof(int)) == 0);
    }
    muster_list_free(&said);
}

void scenario_views(struct rank *me)
{
    int r = me->rank;
    muster_mesh *mesh = open_bare(me, me->world, "dp=*,one=1,pp=2,tp=2", NULL);
    EXPECT(muster_mesh_comm(mesh, "tp") == NULL);
    expect_members(me, group_of(me, mesh, "tp"), 2, (int[]){r & 6, r | 1});
    expect_members(me, group_of(me, mesh, "tp-dp"), 4,
                   (int[]){r & 2, (r & 2) + 1, (r & 2) + 4, (r & 2) + 5});
    EXPECT(strcmp(muster_group_name(group_of(me, mesh, "tp")), PHRASE("tp[%d]", r / 2)) == 0);
    EXPECT(group_of(me, mesh, "one,tp") == group_of(me, mesh, "3"));

    for (int again = 0; again < 2; again++) {
        muster_group *last_stage = group_of(me, mesh, "pp{1},tp");
        EXPECT(last_stage == (r & 2 ? group_of(me, mesh, "tp") : NULL));
    }

    muster_mesh *slice = NULL;
    muster_mesh *flat = NULL;
    OK(muster_mesh_slice(mesh, "dp,tp", &slice, WHY));
    OK(muster_mesh_flatten(slice, "dp,tp", NULL, &flat, WHY));
    EXPECT(strcmp(muster_layout_shape(muster_mesh_layout(flat)), "dp_tp=4") == 0);
    EXPECT(group_of(me, flat, "dp_tp") == group_of(me, mesh, "dp,tp"));
    muster_comm *comm = NULL;
    OK(muster_comm_open(group_of(me, slice, "dp"), &me->comm, WAIT, &comm, WHY));
    muster_mesh_free(slice);
    EXPECT(muster_mesh_comm(mesh, "dp") == comm);
    expect_sum(me, comm);
    muster_mesh_free(mesh);
}

void scenario_layouts(struct rank *me)
{
    int r = me->rank;
    muster_layout_config layout = MUSTER_LAYOUT_CONFIG_INIT;
    layout.first_fastest = true;
    muster_mesh *mesh = open_bare(me, me->world, "tp=2,dp=4", &layout);
    expect_members(me, group_of(me, mesh, "tp"), 2, (int[]){r & 6, r | 1});

    /* A mesh over one of its own groups, left for the outer one to free. */
    muster_mesh *inner = open_bare(me, group_of(me, mesh, "dp"), "a=2,b=2", NULL);
    expect_members(me, group_of(me, inner, "a"), 2, (int[]){r & 3, r | 4});
    muster_mesh_free(mesh);

    muster_mesh_config config = me->mesh;
    layout = (muster_layout_config)MUSTER_LAYOUT_CONFIG_INIT;
    layout.offset = 2;
    config.layout = &layout;
    OK(muster_mesh_open(me->world, "dp=*,tp=2", &config, &mesh, WHY));
    EXPECT((mesh == NULL) == (r < 2));
    if (mesh != NULL) {
        expect_members(me, group_of(me, mesh, "dp"), 3, (int[]){2 + r % 2, 4 + r % 2, 6 + r % 2});
        OK(muster_mesh_check(mesh, WAIT, WHY));
    } else {
        muster_group *group = NULL;
        muster_comm *comm = NULL;
        FAILS(muster_mesh_check(mesh, WAIT, WHY), MUSTER_INVALID, "mesh is NULL");
        FAILS(muster_mesh_slice(mesh, "dp", &inner, WHY), MUSTER_INVALID, "mesh is NULL");
        FAILS(muster_mesh_group(mesh, "dp", &group, WHY), MUSTER_INVALID, "mesh is NULL");
        FAILS(muster_comm_open(group, NULL, WAIT, &comm, WHY), MUSTER_INVALID, "group is NULL");
        FAILS(muster_mesh_open(group, "1", NULL, &inner, WHY), MUSTER_INVALID, "group is NULL");
    }
    muster_mesh_free(mesh);

    const int shuffled[] = {6, 0, 4, 2, 7, 5, 1, 3};
    layout = (muster_layout_config){sizeof layout, false, MUSTER_UNSET, shuffled, 8};
    OK(muster_mesh_open(me->world, "2x4", &config, &mesh, WHY));
    expect_members(me, group_of(me, mesh, "1"), 4, &shuffled[r % 2 * 4]);
    OK(muster_mesh_check(mesh, WAIT, WHY));
    muster_mesh_free(mesh);

    muster_group *half = NULL;
    OK(muster_split(me->world, NULL, r % 2, -r, WAIT, &half, WHY));
    OK(muster_mesh_open(half, "dp=2,tp=2", &me->mesh, &mesh, WHY));
    expect_members(me, group_of(me, mesh, "tp"), 2, (int[]){r | 2, r & 5});
    OK(muster_mesh_check(mesh, WAIT, WHY));
    muster_group_free(half);
}

void scenario_names(struct rank *me)
{
    muster_mesh_config config = me->mesh;
    config.name = "model";
    muster_mesh *mesh = NULL;
    muster_mesh *other = NULL;
    OK(muster_mesh_open(me->world, "2,4", &config, &mesh, WHY));
    OK(muster_mesh_find(group_of(me, mesh, "0"), "model", &other, WHY));
    EXPECT(other == mesh);
    FAILS(muster_mesh_open(me->world, "8", &config, &other, WHY), MUSTER_CONFLICT, "\"model\"");
    muster_mesh_free(mesh);
    FAILS(muster_mesh_find(me->world, "model", &other, WHY), MUSTER_NOT_FOUND, "\"model\"");

    muster_group *solo = NULL;
    struct phrase name = phrase_of("solo %d", me->rank);
    muster_mesh *unnamed = open_bare(me, me->world, "8", NULL);
    OK(muster_group_create(me->world, name.chars, &me->rank, 1, WAIT, &solo, WHY));
    OK(muster_mesh_open(me->world, "8", &config, &mesh, WHY));
    EXPECT(strcmp(muster_mesh_name(mesh), "model") == 0 && muster_mesh_name(unnamed) == NULL);
    EXPECT(muster_mesh_parent(mesh) == me->world);
    muster_free_named(solo);
    FAILS(muster_group_find(me->world, name.chars, &solo, WHY), MUSTER_NOT_FOUND, "solo");
    OK(muster_barrier(group_of(me, unnamed, NULL), NULL, WAIT, WHY));
    OK(muster_mesh_open(me->world, "8", &config, &mesh, WHY)); /* Leaving frees this one. */
}

/* Only rank 5 is wrong, and everyone must learn that. */
static void expect_culprit(struct rank *me, const char *shape, const muster_mesh_config *config,
                           const char *cause)
{
    muster_mesh *mesh = NULL;
    bool wrong = me->rank == 5;
    FAILS(muster_mesh_open(me->world, wrong ? shape : "dp=2,tp=4", wrong ? config : &me->mesh,
                           &mesh, WHY),
          wrong ? MUSTER_INVALID : MUSTER_PEER_FAILED, cause);
    EXPECT(mesh == NULL && me->error.rank_count == 1 && muster_error_rank(WHY, 0) == 5);
}

static void refuse_bad_operations(struct rank *me, muster_mesh *mesh)
{
    muster_comm *comm = muster_mesh_comm(mesh, "tp");
    muster_comm *pair = NULL;
    int self = me->rank % 4;
    int data = 0;
    FAILS(muster_comm_check(muster_mesh_comm(mesh, "ep"), WAIT, WHY), MUSTER_INVALID, "is NULL");
    FAILS(muster_comm_broadcast(comm, &data, 4, 4, WAIT, WHY), MUSTER_INVALID, "root 4");
    FAILS(muster_comm_send(comm, &data, 4, -1, WAIT, WHY), MUSTER_INVALID, "peer -1");
    FAILS(muster_comm_send(comm, &data, 4, self, WAIT, WHY), MUSTER_INVALID,
          "same muster_comm_batch");
    FAILS(muster_comm_allgather(comm, NULL, &data, 1, WAIT, WHY), MUSTER_INVALID, "NULL");
    FAILS(muster_comm_allreduce(comm, &data, &data, SIZE_MAX, 0, 0, WAIT, WHY), MUSTER_INVALID,
          "more than memory");
    FAILS(muster_comm_allreduce(comm, &data, &data, 1, 9, 0, WAIT, WHY), MUSTER_INVALID, "type 9");
    FAILS(muster_comm_pair(me->world, 8, NULL, WAIT, &pair, WHY), MUSTER_INVALID, "peer 8");
    FAILS(muster_comm_split(comm, me->world, WAIT, &pair, WHY), MUSTER_INVALID, "not in group");
    OK(muster_mesh_check(mesh, WAIT, WHY));
}

void scenario_refusals(struct rank *me)
{
    muster_mesh_config config = me->mesh;
    expect_culprit(me, "dp=3,tp=4", &config, "takes 12 ranks but has 8");
    expect_culprit(me, "dp=two", &config, "cannot read the mesh shape");
    config.comm_axes = "ep";
    expect_culprit(me, "dp=2,tp=4", &config, "no axis \"ep\"");
    muster_comm_config comm = MUSTER_COMM_CONFIG_INIT;
    comm.backend = "gloo";
    config = me->mesh;
    config.comm = &comm;
    expect_culprit(me, "dp=2,tp=4", &config, "no backend \"gloo\"");
    comm.size = offsetof(muster_comm_config, nccl_config);
    expect_culprit(me, "dp=2,tp=4", &config, "MUSTER_COMM_CONFIG_INIT");
    config.size = offsetof(muster_mesh_config, comm);
    expect_culprit(me, "dp=2,tp=4", &config, "MUSTER_MESH_CONFIG_INIT");

    muster_mesh *mesh = NULL;
    FAILS(muster_mesh_open(me->world, me->rank == 5 ? "dp=4,tp=2" : "dp=*,tp=4", &me->mesh, &mesh,
                           WHY),
          MUSTER_MISMATCH, "dp=4,tp=2");
    EXPECT(strstr(me->error.message, "dp=2,tp=4") != NULL);
    OK(muster_barrier(me->world, NULL, WAIT, WHY));
    config = me->mesh;
    config.comm_whole = me->rank == 5;
    FAILS(muster_mesh_open(me->world, "8", &config, &mesh, WHY), MUSTER_MISMATCH, "the whole");

    OK(muster_mesh_open(me->world, me->rank % 2 ? "dp=2, tp=*" : "dp=*,tp=4", &me->mesh, &mesh,
                        WHY));
    refuse_bad_operations(me, mesh);
    muster_mesh_free(mesh);
}
