// The checks of `rdv doctor`, and the report that they write to.
#pragma once

#include <chrono>
#include <optional>
#include <string>

namespace rdv::doctor {

/// Prints each finding at once, since some checks take a while.
class Report {
public:
    void ok(const std::string& topic, const std::string& text) { add("ok", topic, text); }
    void warn(const std::string& topic, const std::string& text);
    void fail(const std::string& topic, const std::string& text);
    /// What a program said, under the last finding.
    void quote(const std::string& output);
    /// Prints the totals and returns the exit status.
    [[nodiscard]] int conclude() const;

private:
    static void add(const std::string& mark, const std::string& topic, const std::string& text);

    unsigned warnings_ = 0;
    unsigned problems_ = 0;
};

/// The URI, each of its addresses, and the secret. `source` is what RDV_URI may hold.
void check_server(Report& report, const std::string& source, std::chrono::milliseconds patience);

struct MpiChoice {
    std::string compiler = "mpicc";
    /// By default the one beside the compiler.
    std::optional<std::string> launcher;
};

/// Merges two jobs by each way in, on this host, through a server of its own.
void check_mpi(Report& report, const MpiChoice& choice, std::chrono::milliseconds patience);

} // namespace rdv::doctor
