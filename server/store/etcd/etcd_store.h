// Records in etcd, for one term.
//
// A record lies under PREFIX/records/PART/KEY, in as many parts as it needs. A batch that is too large
// for one transaction is first written whole under PREFIX/pending/; the transaction that adds
// PREFIX/pending/whole commits it, and whoever leads then or later carries it out.
#pragma once

#include <memory>

#include "server/store/etcd/settings.h"
#include "server/store/etcd/term.h"
#include "server/store/store.h"

namespace rdv::etcd {

/// Destroying the store ends the term.
[[nodiscard]] std::unique_ptr<store::Store> open_store(const Settings& settings, std::shared_ptr<Term> term);

} // namespace rdv::etcd
