// Finds the server of a URI: tries its addresses with a short stagger, and takes the first that
// proves itself in a TLS handshake and greets with the right identity and this release's protocol.
#pragma once

#include "rdv/v1/rdv.pb.h"
#include "transport/tls.h"
#include "transport/wire.h"

namespace rdv {

class Dial {
public:
    struct Result {
        /// Null if no address led to the server. Otherwise the server now waits for a Hello on it.
        std::unique_ptr<Wire> wire;
        Address address;
        /// Also set without a wire, if a server with the right identity answered and cannot be used.
        v1::Greeting greeting;
        /// What went wrong at each address, for the user.
        std::string error;
        /// Set if trying that server again is of no use: it has another secret, or is of another release.
        std::optional<v1::Error> refusal;
        /// The greeting came over TLS, so it is not from an impostor.
        bool is_authentic = false;
    };

    /// If `uri` has only addresses, the result has the greeting of whichever rdv-server is there, and no wire. `done`
    /// may destroy this object. After a failure the unanswered attempts go on for as long as the object lives, and
    /// `done` is called again if one of them succeeds.
    Dial(Transport& transport, Uri uri, std::chrono::milliseconds timeout, std::function<void(Result)> done);

    /// Dials and runs the loop until it is done. Not from within a callback.
    [[nodiscard]] static Result now(Transport& transport, const Uri& uri, std::chrono::milliseconds timeout);

    /// Tries again after a failure. An address that has not answered yet is not dialled a second time, since its server
    /// may only be busy.
    void again(std::chrono::milliseconds timeout);

    [[nodiscard]] const Uri& uri() const { return uri_; }

private:
    struct Attempt {
        std::unique_ptr<Wire> wire;
        std::string error = "no answer";
        /// The handshake has failed, and `wire` is one without TLS. It only reads the greeting, to learn why.
        bool is_probe = false;
        std::chrono::steady_clock::time_point began;
    };

    [[nodiscard]] bool awaits_answer() const;
    void try_next();
    void open(std::size_t index, bool is_probe);
    void ended(std::size_t index, const std::string& error);
    void probed(std::size_t index, const v1::Greeting& greeting);
    void greeted(std::size_t index, const std::string& message);
    void failed(std::size_t index, const std::string& error);
    void give_up();
    void finish(Result result);

    Transport& transport_;
    Uri uri_;
    Certificate trusted_;
    /// The greeting and the refusal from attempts without TLS, which could come from an impostor.
    Result probe_result_;
    std::chrono::milliseconds timeout_;
    std::function<void(Result)> done_;
    /// One for each address.
    std::vector<Attempt> attempts_;
    /// How many addresses have been tried in this round.
    std::size_t tried_ = 0;
    bool has_given_up_ = false;
    Timer timer_;
};

} // namespace rdv
