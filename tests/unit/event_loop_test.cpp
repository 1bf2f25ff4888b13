// The event loop's promises to callbacks when other threads lend a hand.
#include <atomic>
#include <future>
#include <thread>

#include <catch2/catch.hpp>

#include "support/event_loop.h"

namespace rdv {
namespace {

/// Offers `action` to the loop until it has run on this thread, and so has found the loop asleep.
void run_as_guest(EventLoop& loop, const Action& action) {
    for (bool as_guest = false; !as_guest;) {
        const auto ran = std::make_shared<std::promise<bool>>();
        auto outcome = ran->get_future();
        loop.run_or_post([ran, &action, guest = std::this_thread::get_id()] {
            const bool is_guest = std::this_thread::get_id() == guest;
            ran->set_value(is_guest);
            if (is_guest) {
                action();
            }
        });
        as_guest = outcome.get();
    }
}

TEST_CASE("a guest that ends the run wakes the loop, and leaves later callbacks to the next run") {
    EventLoop loop;
    int ran = 0;
    std::thread guest([&] {
        run_as_guest(loop, [&] {
            loop.post([&] { ran = 1; });
            loop.post([&] { ran = 2; });
        });
    });
    loop.run_until([&] { return ran != 0; });
    guest.join();
    CHECK(ran == 1);

    std::thread([&] { loop.run_or_post([&] { ran *= 10; }); }).join();
    CHECK(ran == 1);
    loop.run_until([&] { return ran > 2; });
    CHECK(ran == 20);
}

TEST_CASE("what a callback throws on a guest's thread comes out of the run") {
    EventLoop loop;
    const std::jthread guest([&] { run_as_guest(loop, [] { throw std::runtime_error("from a guest"); }); });
    CHECK_THROWS_WITH(loop.run_until([] { return false; }), "from a guest");
}

TEST_CASE("callbacks from many threads run one at a time, each once and each thread's in order") {
    constexpr int each = 20'000;
    EventLoop loop;
    std::array<int, 3> next{};
    int ran = 0;
    int faults = 0;
    std::atomic<int> inside = 0;
    std::vector<std::jthread> guests;
    guests.reserve(next.size());
    for (int& expected : next) {
        guests.emplace_back([&] {
            for (int number = 0; number < each; ++number) {
                loop.run_or_post([&, number] {
                    faults += ++inside != 1 || expected++ != number ? 1 : 0;
                    ++ran;
                    --inside;
                });
            }
        });
    }
    loop.run_until([&] { return ran == each * std::ssize(next); });
    CHECK(faults == 0);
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
