#include "client-lib/src/collectives.h"

#include <atomic>
#include <climits>

#include "client-lib/src/membership.h"
#include "client-lib/src/options.h"
#include "host/mpi_name.h"
#include "support/fields.h"
#include "support/text.h"

namespace rdv::client {
namespace {

using namespace std::chrono_literals;

/// This is longer than a root waits for a failure report, so that the report, which is the better error, wins.
constexpr auto wait_for_stranded_ranks = 10s;

std::atomic<bool> has_met_other_job = false;

std::string text_buffer() {
    std::string buffer(RDV_MPI_TEXT_BYTES, '\0');
    return buffer;
}

std::string text_of(const std::string& buffer) {
    return std::string(trim(std::string_view(buffer).substr(0, buffer.find('\0'))));
}

/// A collective advances one step per MPI_Test. But in a job on one host, Intel MPI may look at the network only once
/// in 10,000 tests, even after that job has connected to another.
int tests_per_poll(const Mpi& mpi, int ranks) {
    int own_ranks = 0;
    mpi.check(mpi->comm_size(mpi->comm_world, &own_ranks), "MPI_Comm_size");
    const bool may_span_jobs = has_met_other_job || ranks > own_ranks;
    return may_span_jobs && mpi.name().starts_with("Intel") ? 10'000 : 2;
}

/// An error that could not be shared, because the other ranks are stuck inside MPI.
class UnsharedError : public Error {
public:
    explicit UnsharedError(const Error& error) : Error(error) {}
};

int byte_count(std::size_t bytes) {
    if (bytes > INT_MAX) {
        throw Error(RDV_LIMIT, "the ranks would have to exchange " + counted(bytes, "byte") + " in one message");
    }
    return static_cast<int>(bytes);
}

} // namespace

Mpi::Mpi(const rdv_mpi_calls* calls)
    : calls_(read_sized(required(calls, "mpi"), "rdv_mpi_calls", offsetof(rdv_mpi_calls, comm_split))) {
    if (calls_.running == 0) {
        throw Error(RDV_INVALID, "MPI is not running: call this between MPI_Init and MPI_Finalize");
    }
}

void Mpi::check(int code, const char* function) const {
    if (code != 0) {
        auto text = text_buffer();
        calls_.error_string(code, text.data());
        throw Error(RDV_MPI, std::string(function) + " failed: " + in_one_line(text_of(text)));
    }
}

std::string Mpi::name() const {
    auto buffer = text_buffer();
    check(calls_.get_library_version(buffer.data()), "MPI_Get_library_version");
    return short_mpi_name(text_of(buffer));
}

std::string Mpi::open_port() const {
    auto port = text_buffer();
    check(calls_.open_port(port.data()), "MPI_Open_port");
    return text_of(port);
}

void Mpi::copy_error_handler(int from, int to) const {
    int handler = 0;
    check(calls_.comm_get_errhandler(from, &handler), "MPI_Comm_get_errhandler");
    check(calls_.comm_set_errhandler(to, handler), "MPI_Comm_set_errhandler");
    check(calls_.errhandler_free(handler), "MPI_Errhandler_free");
}

Comm& Comm::operator=(Comm&& other) noexcept {
    const Comm previous(mpi_, std::exchange(handle_, other.release()));
    return *this;
}

Comm::~Comm() {
    if (handle_ != mpi_->comm_null) {
        mpi_->comm_free(handle_);
    }
}

Comm Comm::copy_of(const Mpi& mpi, int original) {
    int handle = 0;
    mpi.check(mpi->comm_dup(original, &handle), "MPI_Comm_dup");
    Comm copy(mpi, handle);
    mpi.check(mpi->comm_set_errhandler(handle, mpi->errors_return), "MPI_Comm_set_errhandler");
    return copy;
}

Comm Comm::accept_or_connect(const std::string& port, bool accept) const {
    int handle = 0;
    mpi_.check((accept ? mpi_->comm_accept : mpi_->comm_connect)(port.c_str(), handle_, &handle),
               accept ? "MPI_Comm_accept" : "MPI_Comm_connect");
    has_met_other_job = true;
    Comm inter(mpi_, handle);
    mpi_.check(mpi_->comm_set_errhandler(handle, mpi_->errors_return), "MPI_Comm_set_errhandler");
    return inter;
}

Comm Comm::merge(bool high) const {
    int handle = 0;
    mpi_.check(mpi_->intercomm_merge(handle_, high ? 1 : 0, &handle), "MPI_Intercomm_merge");
    Comm merged(mpi_, handle);
    mpi_.check(mpi_->comm_set_errhandler(handle, mpi_->errors_return), "MPI_Comm_set_errhandler");
    return merged;
}

Comm Comm::split(int color) const {
    if (mpi_->comm_split == nullptr) {
        throw Error(RDV_INVALID, "this call needs rdv_mpi_calls.comm_split");
    }
    int handle = 0;
    mpi_.check(mpi_->comm_split(handle_, color, &handle), "MPI_Comm_split");
    Comm part(mpi_, handle);
    mpi_.check(mpi_->comm_set_errhandler(handle, mpi_->errors_return), "MPI_Comm_set_errhandler");
    return part;
}

int Comm::hand_over(int model) {
    mpi_.copy_error_handler(model, handle_);
    return release();
}

Collectives::Collectives(const Mpi& mpi, int comm) : mpi_(mpi), comm_(comm) {
    if (comm == mpi->comm_null) {
        throw Error(RDV_INVALID, "the communicator is MPI_COMM_NULL");
    }
    int is_inter = 0;
    mpi.check(mpi->comm_test_inter(comm, &is_inter), "MPI_Comm_test_inter");
    if (is_inter != 0) {
        throw Error(RDV_INVALID, "the communicator is an intercommunicator: merge it first (MPI_Intercomm_merge)");
    }
    mpi.check(mpi->comm_rank(comm, &rank_), "MPI_Comm_rank");
    mpi.check(mpi->comm_size(comm, &size_), "MPI_Comm_size");
}

int Collectives::allreduce_min(int own) const {
    int result = own;
    if (size_ > 1) {
        int request = 0;
        mpi_.check(mpi_->iallreduce_min(&own, &result, comm_, &request), "MPI_Iallreduce");
        sleep_until_done(request);
    }
    return result;
}

std::string Collectives::broadcast(std::string bytes, int root) const {
    if (size_ > 1) {
        bytes.resize(static_cast<std::size_t>(allreduce_min(rank_ == root ? byte_count(bytes.size()) : INT_MAX)));
        int request = 0;
        mpi_.check(mpi_->ibcast(bytes.data(), byte_count(bytes.size()), root, comm_, &request), "MPI_Ibcast");
        sleep_until_done(request);
    }
    return bytes;
}

std::vector<std::string> Collectives::gather(const std::string& own) const {
    if (size_ == 1) {
        return {own};
    }
    auto slot = FieldWriter().text(own).bytes();
    slot.resize(static_cast<std::size_t>(-allreduce_min(-byte_count(slot.size()))));
    std::string slots(slot.size() * static_cast<std::size_t>(size_), '\0');
    int request = 0;
    mpi_.check(
        mpi_->iallgather(slot.data(), byte_count(slot.size()), slots.data(), byte_count(slots.size()), comm_, &request),
        "MPI_Iallgather");
    sleep_until_done(request);
    std::vector<std::string> all;
    for (std::size_t offset = 0; offset < slots.size(); offset += slot.size()) {
        all.push_back(FieldReader(std::string_view(slots).substr(offset)).text());
    }
    return all;
}

void Collectives::together(const std::function<void()>& step) const {
    agree(step, false);
}

void Collectives::together_or_alone(const std::function<void()>& step, bool ends_if_alone) const {
    try {
        agree(step, true);
    } catch (const UnsharedError& error) {
        // Were the error returned, the program would hang in its next collective call or in MPI_Finalize.
        if (ends_if_alone) {
            tell_user(std::string("could not connect, and other ranks are stuck in MPI; ending this job: ") +
                      error.what());
            end_process();
        }
        throw;
    }
}

std::string Collectives::from_root(const std::function<std::string()>& step) const {
    std::string result;
    together([&] { result = is_root() ? step() : std::string(); });
    return broadcast(std::move(result));
}

bool Collectives::sleep_until_done(int request, Clock::time_point deadline) const {
    const int tests = tests_per_poll(mpi_, size_);
    for (const auto start = Clock::now(); Clock::now() < deadline; std::this_thread::sleep_for(poll_interval(start))) {
        for (int test = 0; test < tests; ++test) {
            int done = 0;
            mpi_.check(mpi_->test(request, &done), "MPI_Test");
            if (done != 0) {
                return true;
            }
        }
    }
    return false;
}

void Collectives::agree(const std::function<void()>& step, bool may_strand) const {
    if (size_ == 1) {
        step();
        return;
    }
    std::optional<Error> error;
    try {
        step();
    } catch (...) {
        error = current_error();
    }
    struct Vote {
        int own;
        int first_failed;
    };
    auto vote = std::make_unique<Vote>(Vote{error ? rank_ : size_, 0});
    int request = 0;
    mpi_.check(mpi_->iallreduce_min(&vote->own, &vote->first_failed, comm_, &request), "MPI_Iallreduce");
    const auto deadline = error && may_strand ? Clock::now() + wait_for_stranded_ranks : Clock::time_point::max();
    if (!sleep_until_done(request, deadline) && error) {
        [[maybe_unused]] const auto* const still_used_by_mpi = vote.release();
        throw UnsharedError(*error);
    }
    if (vote->first_failed < size_) {
        const auto report = broadcast(error ? FieldWriter().number(error->status()).text(error->what()).bytes() : "",
                                      vote->first_failed);
        FieldReader fields(report);
        const auto status = static_cast<rdv_status>(fields.number());
        const auto where = vote->first_failed == 0 ? "" : "rank " + std::to_string(vote->first_failed) + ": ";
        throw Error(status, where + fields.text());
    }
}

} // namespace rdv::client
