// Brings the files that match `--collect` from the parts of a step to one collector.
//
// Each sender says when its ranks are gone. Once all have, the collector marks those of its own folders that hold
// matches, and gives the word. The senders then send what is in the folders that nobody else has marked, and wait for
// the collector's verdict. Each has a stream of its own, so a sender that is lost holds up nobody.
#pragma once

#include <deque>
#include <set>

#include "launcher/files/collect_writer.h"
#include "launcher/files/transfer.h"

namespace rdv::launch {

/// What to collect, as one host sees it.
struct Collection {
    /// Relative ones begin at the working folder.
    std::vector<std::string> patterns;
    StartTimes started;
    /// The host's ranks have not ended in order, so their files may be unfinished.
    bool is_partial = false;
    /// The step has gone on without ranks of these parts, so it need not have their files.
    std::set<std::uint32_t> lost_parts;
};

/// Construct it only once the part's ranks are gone. It fails with the collector's cause if that has one.
class CollectSender : public TransferEnd {
public:
    /// `collector` is a lease.
    CollectSender(Transfer transfer, std::uint32_t part, std::uint32_t senders, std::uint64_t collector,
                  Collection collection);

private:
    void receive(const std::string& bytes);
    void send_more() override;

    Collection collection_;
    std::uint32_t senders_;
    std::optional<FileReader>& reader_;
    bool has_the_word_ = false;
    bool listed_ = false;
    bool all_sent_ = false;
    ChunkWriter out_;
    ChunkReader in_;
};

/// It tells the user what has come. A file that could not come fails it, but only after all others have been written.
class Collector : public TransferEnd {
public:
    /// The senders are the parts from `first_part` up to `parts`, and there is at least one. The collector's own host
    /// has run the parts before them.
    Collector(Transfer transfer, std::uint32_t first_part, std::uint32_t parts, const Collection& collection);

    /// The step has failed, so a silent sender may never answer, and the others may have little time left.
    void hurry();
    /// Runs `action` once no sender needs this end any more.
    void when_senders_have_gone(Action action);

private:
    enum class Stage { running, ready, complete };
    struct Sender {
        Stage stage = Stage::running;
        std::optional<ChunkReader> in;
        bool is_needed = true;
    };

    void receive(std::uint32_t number, const std::string& bytes);
    void note_gone(Sender& sender);
    void reach(Sender& sender, Stage stage);
    void send_more() override;
    void tell_other_ends(const std::string& cause) override { out_.write(cause); }
    void conclude(const CollectWriter::Summary& summary);

    std::vector<Selection> selections_;
    std::optional<CollectWriter>& writer_;
    std::deque<Sender> senders_;
    std::size_t ready_ = 0;
    std::size_t complete_ = 0;
    std::size_t gone_ = 0;
    std::size_t lost_ = 0;
    std::uint64_t own_matches_ = 0;
    bool waits_for_all_ = true;
    bool has_given_the_word_ = false;
    Action on_all_gone_;
    Timer last_call_;
    ChunkWriter out_;
};

} // namespace rdv::launch
