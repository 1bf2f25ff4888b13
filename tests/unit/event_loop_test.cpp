// The event loop's promises to callbacks.
#include <array>
#include <thread>

#include <catch2/catch.hpp>

#include "support/event_loop.h"
#include "support/worker.h"

namespace rdv {
namespace {

TEST_CASE("a callback that ends the run leaves later callbacks to the next run") {
    EventLoop loop;
    int ran = 0;
    loop.post([&] { ran = 1; });
    loop.post([&] { ran = 2; });
    loop.run_until([&] { return ran != 0; });
    CHECK(ran == 1);
    loop.run_until([&] { return ran != 1; });
    CHECK(ran == 2);
}

TEST_CASE("what a callback throws comes out of the run") {
    EventLoop loop;
    loop.post([] { throw std::runtime_error("from a callback"); });
    CHECK_THROWS_WITH(loop.run_until([] { return false; }), "from a callback");
}

TEST_CASE("callbacks from many threads run on the loop's, each once and each thread's in order") {
    constexpr int each = 20'000;
    EventLoop loop;
    std::array<int, 3> next{};
    int ran = 0;
    int faults = 0;
    const auto own_thread = std::this_thread::get_id();
    std::vector<std::jthread> posters;
    posters.reserve(next.size());
    for (int& expected : next) {
        posters.emplace_back([&] {
            for (int number = 0; number < each; ++number) {
                loop.post([&, number] {
                    faults += std::this_thread::get_id() != own_thread || expected++ != number ? 1 : 0;
                    ++ran;
                });
            }
        });
    }
    loop.run_until([&] { return ran == each * std::ssize(next); });
    CHECK(faults == 0);
}

TEST_CASE("a worker that is stuck holds up neither the loop, nor another worker, nor its own end") {
    EventLoop loop;
    std::promise<void> release;
    std::optional<Worker> stuck(loop);
    stuck->run([released = release.get_future().share()] { released.wait(); }, [](auto /*done*/) { FAIL(); });
    Worker other(loop);
    std::string news;
    other.run([]() -> int { throw std::runtime_error("from the work"); },
              [&](std::future<int> result) {
                  CHECK_THROWS_WITH(result.get(), "from the work");
                  news = "answered";
              });
    loop.run_until([&] { return !news.empty(); });
    stuck.reset();
    release.set_value();
    await_workers();
    loop.post([&] { news.clear(); });
    loop.run_until([&] { return news.empty(); });
}

TEST_CASE("a callback that keeps posting itself does not hold up a timer") {
    EventLoop loop;
    int posts = 0;
    const Action again = [&] {
        ++posts;
        loop.post(again);
    };
    loop.post(again);
    Timer timer(loop);
    timer.start(std::chrono::milliseconds(1), [] {});
    loop.run_until([&] { return !timer.pending(); });
    CHECK(posts > 0);
}

} // namespace
} // namespace rdv
