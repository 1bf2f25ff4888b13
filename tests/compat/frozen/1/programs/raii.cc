// The C++ headers. usage: raii INDEX, in two jobs.
#include <rdv/mpi.hpp>

#include "expect.h"

namespace {

template <typename Action> rdv_status status_of(Action action) {
    try {
        action();
        return RDV_OK;
    } catch (const rdv::Error& error) {
        printf("%s\n", error.what());
        return error.status();
    }
}

void without_mpi(int index, rdv::Options options) {
    using Entries = std::vector<std::string>;
    const std::string own(1, static_cast<char>('a' + index));
    const std::string binary("x\0y", 3);
    rdv::Client client;
    client.publish(own, binary);
    EXPECT(client.lookup(own) == binary);
    client.unpublish(own);
    EXPECT(status_of([&] { client.lookup(own); }) == RDV_NOT_FOUND);
    EXPECT(client.fence("fence", 2, index, own) == Entries({"a", "b"}));

    options.on_death = RDV_ON_DEATH_NOTIFY;
    const auto status = status_of([&] {
        auto group = client.join("doomed", 2, 3, options);
        EXPECT(group.position() == index && group.first_rank(group.jobs()) == 6);
        EXPECT(group.fence(own) == Entries({"a", "b"}));
        if (index == 1) {
            client.lookup("absent");
        }
        group.fence();
    });
    EXPECT(status == (index == 1 ? RDV_NOT_FOUND : RDV_GROUP_FAILED));
}

} // namespace

int main(int argc, char** argv) {
    MPI_Init(&argc, &argv);
    const int index = atoi(argv[1]);
    rdv::Options options;
    options.index = index;
    options.has_index = 1;
    without_mpi(index, options);

    (index == 0 ? rdv::accept("door") : rdv::connect("door")).disconnect();
    options.min_jobs = 2;
    options.growable = 1;
    auto all = rdv::join("g", 3, MPI_COMM_WORLD, options);
    EXPECT(rdv::late_jobs("g", all) == 0);
    all = rdv::grow("g", all);
    int rank = -1;
    MPI_Comm_rank(all, &rank);
    EXPECT(rank == index && rdv::device(all) == 0);
    rdv::check("g");
    rdv::leave("g");
    MPI_Finalize();
}
