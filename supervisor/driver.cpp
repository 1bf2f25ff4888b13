#include "supervisor/driver.h"

namespace rdv::submit {
namespace {

using namespace std::chrono_literals;

std::chrono::milliseconds steady_now() {
    return std::chrono::floor<std::chrono::milliseconds>(std::chrono::steady_clock::now().time_since_epoch());
}

} // namespace

Driver::Driver(BlockingClient& client, const std::string& group, const std::string& submission, Supervisor::Turn turn,
               std::chrono::milliseconds command_limit, Supervisor::Tell tell)
    : client_(client), supervisor_(group, submission, client.lease().id(), turn, std::move(tell)),
      commands_(client, command_limit), turn_(turn) {}

std::optional<v1::Error> Driver::step() {
    const auto began = steady_now();
    auto task = supervisor_.next(began);
    const auto& recipe = supervisor_.view().recipe;
    if (auto* asked = std::get_if<CallServer>(&task)) {
        return call(std::move(asked->request));
    }
    if (const auto* listing = std::get_if<ListJobs>(&task)) {
        const auto queue = commands_.list(supervisor_.view().submission, listing->with_history);
        if (client_.is_interrupted()) {
            return std::nullopt;
        }
        supervisor_.on_listing(queue);
        failing_since_ = failing_for_ ? failing_since_ : began;
        failing_for_ = supervisor_.is_scheduler_failing() ? std::optional(steady_now() - failing_since_) : std::nullopt;
    } else if (const auto* batch = std::get_if<SubmitBatch>(&task)) {
        supervisor_.on_submitted(commands_.submit(recipe, *batch));
    } else if (const auto* jobs = std::get_if<CancelJobs>(&task)) {
        supervisor_.on_cancelled(commands_.cancel(recipe, jobs->ids));
    } else {
        sleep(std::get<Sleep>(task));
    }
    return std::nullopt;
}

void Driver::step_or_throw() {
    if (const auto error = step()) {
        throw std::runtime_error(error->message());
    }
}

std::optional<v1::Error> Driver::call(v1::Request request) {
    const auto began = steady_now();
    const bool waits = request.has_supervise() && !request.supervise().no_wait();
    if (request.has_supervise()) {
        request.mutable_supervise()->set_in_place_of(predecessor_);
    }
    const auto reply = client_.call(std::move(request), waits ? std::optional(0) : std::nullopt);
    supervisor_.on_reply(reply);
    const auto code = reply.error().code();
    server_away_since_ =
        code == v1::Error::TIMED_OUT ? std::optional(server_away_since_.value_or(began)) : std::nullopt;
    const bool is_expected = !reply.has_error() || code == v1::Error::MISMATCH || code == v1::Error::NOT_FOUND;
    return is_expected || client_.is_interrupted() ? std::nullopt : std::optional(reply.error());
}

std::chrono::milliseconds Driver::server_away_for() const {
    return server_away_since_ ? steady_now() - *server_away_since_ : 0ms;
}

void Driver::sleep(const Sleep& task) {
    // A pause follows each change, so that a storm of them does not cost the server a status for each. A status grows
    // with the group, and so does the pause.
    const auto pause = std::max(turn_ == Supervisor::Turn::awaited ? 1000ms : 200ms,
                                supervisor_.view().group.members_size() * delay::pause_per_member);
    if (task.longest <= pause) {
        client_.pause(task.longest);
        return;
    }
    const auto reply = client_.changes_after(task.revision, static_cast<std::uint64_t>(task.longest.count()));
    if (reply.error().code() != v1::Error::TIMED_OUT) {
        client_.pause(pause);
    }
}

} // namespace rdv::submit
