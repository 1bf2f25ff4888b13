// The wire-up through a key-value store. Each host has a connection and a thread of its own: it appends its
// record to one of a few keys, sleeps in a barrier, and reads those keys.
#pragma once

#include <barrier>
#include <cstring>
#include <memory>
#include <optional>
#include <thread>

#include <zstd.h>

#include "tests/benchmarks/hosts/hosts.h"

namespace rdv::bench {

using OnRecords = std::function<void(std::string_view)>;

/// `Store` is made from the server's address, and has
///   enter(round, key, host, record, hosts): appends the record, and returns once all hosts have
///   read(key, on_records): hands over what has been appended
template <typename Store> class StoreHost {
public:
    StoreHost(const Plan& plan, std::uint32_t number) : plan_(plan), number_(number), store_(plan.server) {}

    void wire_up(const Step& step) {
        // One key for all would make the server hold a copy of everything for each reader at once.
        const std::uint32_t hosts_per_key = step.compresses() ? 1024 : 128;
        const auto round = std::to_string(step.number);
        const auto key_of = [&](std::uint32_t host) {
            return round + "/" + std::to_string(host / hosts_per_key) + "/";
        };
        store_.enter(round, key_of(number_), number_, record(step), plan_.hosts());
        Receipt receipt(plan_, number_, step.amount);
        for (std::uint32_t host = 0; host < plan_.hosts(); host += hosts_per_key) {
            store_.read(key_of(host), [&](std::string_view records) { take(step, records, receipt); });
        }
        receipt.check_is_whole();
    }

private:
    struct Header {
        std::uint32_t host;
        std::uint32_t size;
    };

    [[nodiscard]] std::string record(const Step& step) const {
        auto body = plan_.endpoints[number_];
        if (step.compresses()) {
            std::string frame(ZSTD_compressBound(body.size()), '\0');
            frame.resize(ZSTD_compress(frame.data(), frame.size(), body.data(), body.size(), 1));
            body = frame;
        }
        const Header header{number_, static_cast<std::uint32_t>(body.size())};
        return std::string(reinterpret_cast<const char*>(&header), sizeof header) + body;
    }

    void take(const Step& step, std::string_view records, Receipt& receipt) {
        while (records.size() >= sizeof(Header)) {
            Header header{};
            std::memcpy(&header, records.data(), sizeof header);
            const auto body = records.substr(sizeof header, header.size);
            records.remove_prefix(sizeof header + body.size());
            if (step.unpacks()) {
                receipt.take(header.host, unpacked(body));
            } else if (step.compresses()) {
                receipt.take_unopened(header.host);
            } else {
                receipt.take(header.host, body);
            }
        }
    }

    std::string_view unpacked(std::string_view frame) {
        plain_.resize(ZSTD_getFrameContentSize(frame.data(), frame.size()));
        if (ZSTD_decompressDCtx(unpacker_.get(), plain_.data(), plain_.size(), frame.data(), frame.size()) !=
            plain_.size()) {
            fail("a record is damaged");
        }
        return plain_;
    }

    const Plan& plan_;
    std::uint32_t number_;
    Store store_;
    std::unique_ptr<ZSTD_DCtx, decltype(&ZSTD_freeDCtx)> unpacker_{ZSTD_createDCtx(), ZSTD_freeDCtx};
    std::string plain_;
};

template <typename Store> [[noreturn]] void play_store_hosts(const Plan& plan) {
    std::barrier gate(plan.count + 1);
    const Step* current = nullptr;
    const auto play = [&](std::uint32_t number) {
        try {
            gate.arrive_and_wait();
            StoreHost<Store> host(plan, number);
            for (;;) {
                gate.arrive_and_wait();
                gate.arrive_and_wait();
                host.wire_up(*current);
            }
        } catch (const std::exception& error) {
            fail(error.what());
        }
    };
    for (auto number = plan.first; number < plan.first + plan.count; ++number) {
        std::thread(play, number).detach();
    }
    // The first step connects.
    serve_steps([&](const Step& step) {
        current = &step;
        gate.arrive_and_wait();
        gate.arrive_and_wait();
    });
    std::_Exit(0);
}

} // namespace rdv::bench
