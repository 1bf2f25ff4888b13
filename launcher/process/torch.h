// Where rank 0 of a torch.distributed program is to listen.
#pragma once

#include <string>

#include "launcher/process/rank_environment.h"

namespace rdv::launch {

/// For the first job: its own MASTER_ADDR and MASTER_PORT, else its address towards the server and a free port.
[[nodiscard]] TorchMaster choose_torch_master(const std::string& server_address);

} // namespace rdv::launch
