// Finds the server of a URI: tries its addresses with a short stagger, and takes the first that
// greets with the right identity.
#pragma once

#include "rdv/v1/rdv.pb.h"
#include "transport/wire.h"

namespace rdv {

class Dial {
public:
    struct Result {
        /// Null if no address led to the server. Otherwise it waits for a Hello.
        std::unique_ptr<Wire> wire;
        Address address;
        v1::Greeting greeting;
        /// What went wrong at each address, for the user.
        std::string trouble;
    };

    /// An empty identity in `uri` accepts any rdv-server. `done` may destroy this. If it does not after a
    /// failure, the unanswered attempts go on, and it is called once more should one of them succeed.
    Dial(Transport& transport, Uri uri, std::chrono::milliseconds patience, std::function<void(Result)> done);

    /// Dials and runs the loop until it is done. Not from within a callback.
    [[nodiscard]] static Result now(Transport& transport, const Uri& uri, std::chrono::milliseconds patience);

    [[nodiscard]] const Uri& uri() const { return uri_; }
    [[nodiscard]] bool awaits_answer() const;

private:
    struct Attempt {
        std::unique_ptr<Wire> wire;
        std::string trouble = "no answer";
    };

    void try_next();
    void greeted(std::size_t index, const std::string& message);
    void failed(std::size_t index, const std::string& trouble);
    void give_up();
    void finish(Result result);

    Transport& transport_;
    Uri uri_;
    std::chrono::milliseconds patience_;
    std::function<void(Result)> done_;
    std::vector<Attempt> attempts_;
    bool has_given_up_ = false;
    Timer timer_;
};

} // namespace rdv
