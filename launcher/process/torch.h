// Where rank 0 of a torch.distributed program is to listen.
#pragma once

#include <string>

#include "launcher/process/rank_environment.h"

namespace rdv::launch {

/// For the first part of a step. It takes MASTER_ADDR and MASTER_PORT from `variables`, and failing that its own
/// address towards the server and a free port.
[[nodiscard]] TorchMaster choose_torch_master(const Variables& variables, const std::string& server_address);

} // namespace rdv::launch
