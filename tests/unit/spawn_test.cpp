#include "support/spawn.h"

#include <catch2/catch.hpp>

#include "support/descriptors.h"
#include "support/subprocess_watch.h"

namespace rdv {
namespace {

/// What the script writes to stdout. It gets `more` from descriptor 3 on.
std::string output_of_child(const std::string& script, const std::vector<int>& more = {}) {
    auto pipe = make_pipe();
    std::vector descriptors{null_device, pipe.writer.get(), null_device};
    descriptors.insert(descriptors.end(), more.begin(), more.end());
    CHECK(await_exit(spawn({{"sh", "-c", script}, std::vector<std::string>{"GIVEN=yes"}, descriptors})) == 0);
    pipe.writer.reset();
    std::string output(4096, '\0');
    output.resize(static_cast<std::size_t>(::read(pipe.reader.get(), output.data(), output.size())));
    return output;
}

TEST_CASE("a child gets the variables and descriptors of its plan, and no others") {
    const Descriptor inheritable(::fcntl(STDERR_FILENO, F_DUPFD, 50));
    CHECK(output_of_child("echo $GIVEN $HOME; test ! -e /dev/fd/" + std::to_string(inheritable.get())) == "yes\n");
}

TEST_CASE("a descriptor reaches a child although an earlier one takes its number") {
    const auto own_stdin = std::filesystem::read_symlink("/dev/fd/0").string();
    const auto own_stdout = std::filesystem::read_symlink("/dev/fd/1").string();
    CHECK(output_of_child("readlink /dev/fd/3 /dev/fd/4", {STDIN_FILENO, STDOUT_FILENO}) ==
          own_stdin + "\n" + own_stdout + "\n");
}

TEST_CASE("a child's end is told as a shell tells it, and a missing program is named") {
    CHECK(await_exit(spawn({.words = {"sh", "-c", "exit 7"}})) == 7);
    CHECK(await_exit(spawn({.words = {"sh", "-c", "kill -KILL $$"}})) == 137);
    CHECK_THROWS_WITH(spawn({.words = {"/no/such program"}}), Catch::Contains("\"/no/such program\": No such file"));
}

TEST_CASE("a subprocess gets its input and its folder, and its streams and status come back") {
    const auto result =
        run_subprocess({.words = {"sh", "-c", "cat; pwd >&2; exit 3"}, .folder = "/", .input = "given"});
    CHECK((result.status == 3 && result.output == "given" && result.errors == "/\n" && !result.timed_out));
    CHECK_THROWS_WITH(run_subprocess({.words = {"true"}, .folder = "/no/such"}), Catch::Contains("in \"/no/such\""));
}

TEST_CASE("a subprocess that outlasts its limit is killed, and the loop goes on meanwhile") {
    EventLoop loop;
    Timer timer(loop);
    bool has_timer_run = false;
    timer.start({}, [&] { has_timer_run = true; });
    std::optional<SubprocessResult> result;
    const SubprocessWatch watch(loop, {.words = {"sleep", "1000"}, .time_limit = std::chrono::milliseconds(50)},
                                [&](const SubprocessResult& ended) { result = ended; });
    loop.run_until([&] { return result.has_value(); });
    CHECK(has_timer_run);
    CHECK(describe_failure("sleep", result.value_or(SubprocessResult{})) == "`sleep` did not end in time");
}

} // namespace
} // namespace rdv
