// What examples/demo.c does, in short and in C++.
#include <muster/muster.h>

#include <iostream>
#include <memory>
#include <stdexcept>

namespace
{

muster_error error;

void check(muster_status status)
{
    if (status != MUSTER_OK) {
        throw std::runtime_error(error.message);
    }
}

} // namespace

int main()
{
    muster_group *joined = nullptr;
    check(muster_join(nullptr, &joined, &error));
    const std::unique_ptr<muster_group, decltype(&muster_leave)> world(joined, muster_leave);

    muster_mesh *mesh = nullptr;
    check(muster_mesh_open(world.get(), "dp=*,pp=2,tp=2", nullptr, &mesh, &error));
    int32_t sum = muster_rank(world.get());
    for (const char *axis : {"dp", "pp", "tp"}) {
        check(muster_comm_allreduce(muster_mesh_comm(mesh, axis), &sum, &sum, 1, MUSTER_INT32,
                                    MUSTER_SUM, MUSTER_DEFAULT_TIMEOUT, &error));
    }
    const int size = muster_size(world.get());
    if (sum != size * (size - 1) / 2) {
        throw std::runtime_error("the sum is wrong");
    }
    if (muster_rank(world.get()) == 0) {
        std::cout << "Every sum on the mesh is right.\n";
    }
}
