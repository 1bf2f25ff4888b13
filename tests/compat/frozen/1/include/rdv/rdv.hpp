// <rdv/rdv.h> for C++17: handles that release themselves, and exceptions for failures.
#pragma once

#include <exception>
#include <memory>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

#include <rdv/rdv.h>

namespace rdv {

class Error : public std::runtime_error {
public:
    explicit Error(rdv_status status) : std::runtime_error(rdv_last_error()), status_(status) {}
    [[nodiscard]] rdv_status status() const noexcept { return status_; }

private:
    rdv_status status_;
};

struct Options : rdv_options {
    Options() : rdv_options(RDV_OPTIONS_INIT) {}
};

namespace detail {

inline void check(rdv_status status) {
    if (status != RDV_OK) {
        throw Error(status);
    }
}

inline std::vector<std::string> take(rdv_entries* entries) {
    const std::unique_ptr<rdv_entries, decltype(&rdv_entries_free)> owned(entries, rdv_entries_free);
    std::vector<std::string> all;
    std::size_t size = 0;
    while (const char* entry = rdv_entries_get(entries, static_cast<int>(all.size()), &size)) {
        all.emplace_back(entry, size);
    }
    return all;
}

} // namespace detail

/// Destroying it leaves the group. If an exception destroys it, the group fails.
class Group {
public:
    [[nodiscard]] int jobs() const { return rdv_group_jobs(group_.get()); }
    [[nodiscard]] int position() const { return rdv_group_position(group_.get()); }
    [[nodiscard]] int first_rank(int position) const { return rdv_group_first_rank(group_.get(), position); }

    std::vector<std::string> fence(std::string_view data = {}, const Options& options = {}) {
        rdv_entries* entries = nullptr;
        detail::check(rdv_group_fence(group_.get(), data.data(), data.size(), &options, &entries));
        return detail::take(entries);
    }

    void check() const { detail::check(rdv_group_check(group_.get())); }
    void fail(const std::string& reason) { rdv_group_leave(group_.release(), reason.c_str()); }

private:
    friend class Client;

    struct Leave {
        int exceptions_at_join;
        void operator()(rdv_group* group) const {
            rdv_group_leave(group, std::uncaught_exceptions() > exceptions_at_join ? "it threw an exception" : nullptr);
        }
    };

    explicit Group(rdv_group* group) : group_(group, Leave{std::uncaught_exceptions()}) {}

    std::unique_ptr<rdv_group, Leave> group_;
};

class Client {
public:
    explicit Client(const char* uri = nullptr) : client_(nullptr, rdv_client_close) {
        rdv_client* client = nullptr;
        detail::check(rdv_client_open(uri, &client));
        client_.reset(client);
    }

    void publish(const std::string& name, std::string_view value, int flags = 0, const Options& options = {}) {
        detail::check(rdv_publish(client_.get(), name.c_str(), value.data(), value.size(), flags, &options));
    }

    std::string lookup(const std::string& name, int flags = 0, const Options& options = {}) {
        char* value = nullptr;
        std::size_t size = 0;
        detail::check(rdv_lookup(client_.get(), name.c_str(), flags, &options, &value, &size));
        const std::unique_ptr<char, decltype(&rdv_free)> owned(value, rdv_free);
        return {value, size};
    }

    void unpublish(const std::string& name, const Options& options = {}) {
        detail::check(rdv_unpublish(client_.get(), name.c_str(), &options));
    }

    std::vector<std::string> fence(const std::string& name, int participants, int rank = RDV_ANY_RANK,
                                   std::string_view data = {}, const Options& options = {}) {
        rdv_entries* entries = nullptr;
        detail::check(
            rdv_fence(client_.get(), name.c_str(), participants, rank, data.data(), data.size(), &options, &entries));
        return detail::take(entries);
    }

    [[nodiscard]] Group join(const std::string& name, int jobs, int ranks = 1, const Options& options = {}) {
        rdv_group* group = nullptr;
        detail::check(rdv_group_join(client_.get(), name.c_str(), jobs, ranks, &options, &group));
        return Group(group);
    }

private:
    std::unique_ptr<rdv_client, decltype(&rdv_client_close)> client_;
};

} // namespace rdv
