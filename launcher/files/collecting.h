// Brings the files that match `--collect` from the parts of a step to one collector.
//
// Each sender says when its ranks are done. Once all have, the collector marks those of its own folders that hold
// matches, and gives the word. The senders then send what is in the folders that nobody else has marked.
#pragma once

#include "launcher/files/collect_writer.h"
#include "launcher/files/transfer.h"

namespace rdv::launch {

/// What to collect, as one host sees it.
struct Collection {
    /// Relative ones begin at the working folder.
    std::vector<std::string> patterns;
    /// What file_clock_ns() gave before the ranks started.
    std::int64_t started_ns = 0;
};

/// Construct it only once the part's ranks have succeeded.
class CollectSender : public TransferEnd {
public:
    CollectSender(Transfer transfer, std::uint32_t part, std::uint32_t senders, Collection collection);

private:
    void receive(std::uint32_t source, const std::string& bytes) override;
    void send_more() override;

    Collection collection_;
    std::uint32_t senders_;
    std::optional<FileReader> reader_;
    bool listed_ = false;
    bool all_sent_ = false;
};

/// It tells the user what has come. A conflict fails it, but only after everything has been written.
class Collector : public TransferEnd {
public:
    /// `senders` is not 0.
    Collector(Transfer transfer, std::uint32_t senders, const Collection& collection);

private:
    void receive(std::uint32_t source, const std::string& bytes) override;
    void send_more() override;

    std::vector<Selection> selections_;
    CollectWriter writer_;
    std::uint32_t senders_;
    std::uint32_t ready_ = 0;
    std::uint32_t complete_ = 0;
    std::uint64_t own_matches_ = 0;
};

} // namespace rdv::launch
