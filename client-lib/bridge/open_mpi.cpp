#include "client-lib/bridge/open_mpi.h"

#include <cstring>
#include <mutex>
#include <vector>

#include <dlfcn.h>
#include <link.h>

namespace rdv::bridge::open_mpi {
namespace {

/// The loaded libmpi, which an interpreter keeps out of the global scope.
void* find_library() {
    std::vector<std::string> paths;
    const auto collect = [](dl_phdr_info* object, std::size_t, void* found) {
        if (std::strstr(object->dlpi_name, "/libmpi") != nullptr) {
            static_cast<std::vector<std::string>*>(found)->emplace_back(object->dlpi_name);
        }
        return 0;
    };
    ::dl_iterate_phdr(collect, &paths);
    for (const auto& path : paths) {
        void* library = ::dlopen(path.c_str(), RTLD_LAZY | RTLD_NOLOAD);
        if (library != nullptr && ::dlsym(library, "ompi_mpi_comm_self") != nullptr) {
            return library;
        }
    }
    return nullptr;
}

int forget_dynamic_communicators(void* /*comm*/, int /*key*/, void* /*value*/, void* /*state*/) {
    if (auto* count = symbol<int>("ompi_comm_num_dyncomm")) {
        *count = 0;
    }
    return 0;
}

void watch_finalize() {
    using Delete = decltype(forget_dynamic_communicators);
    auto* const is_initialized = symbol<int(int*)>("PMPI_Initialized");
    auto* const create_key = symbol<int(void*, Delete*, int*, void*)>("PMPI_Comm_create_keyval");
    auto* const set_attribute = symbol<int(void*, int, void*)>("PMPI_Comm_set_attr");
    auto* const never_copy = symbol<void>("OMPI_C_MPI_COMM_NULL_COPY_FN");
    if (is_initialized == nullptr || create_key == nullptr || set_attribute == nullptr || never_copy == nullptr) {
        return;
    }
    int initialized = 0;
    int key = 0;
    is_initialized(&initialized);
    if (initialized != 0 && create_key(never_copy, forget_dynamic_communicators, &key, nullptr) == 0) {
        set_attribute(symbol<void>("ompi_mpi_comm_self"), key, nullptr);
    }
}

} // namespace

void* find_symbol(const char* name) {
    void* address = ::dlsym(RTLD_DEFAULT, name);
    void* library = address == nullptr ? find_library() : nullptr;
    return library != nullptr ? ::dlsym(library, name) : address;
}

bool is_loaded() {
    return symbol<void>("ompi_mpi_comm_self") != nullptr;
}

ompi::Version version() {
    static const bool has_orte = symbol<void>("orte_process_info") != nullptr;
    return has_orte ? ompi::Version::v4 : ompi::Version::v5_or_later;
}

void allow_other_launches() {
    if (auto* uri = symbol<char*>("orte_data_server_uri"); uri != nullptr && *uri == nullptr) {
        *uri = ::strdup("rdv");
    }
}

bool rename_pmix_client(const std::string& from, const std::string& to) {
    // libpmix's globals begin with a few flags, which differ between versions, and its own pmix_proc_t.
    constexpr std::size_t most_flag_bytes = 64;
    auto* const globals = symbol<char>("pmix_globals");
    for (std::size_t offset = 0; globals != nullptr && offset < most_flag_bytes; ++offset) {
        if (std::memcmp(globals + offset, from.c_str(), from.size() + 1) == 0) {
            std::memset(globals + offset, 0, from.size());
            to.copy(globals + offset, to.size());
            return true;
        }
    }
    return false;
}

void skip_barriers_at_finalize() {
    static std::once_flag once;
    std::call_once(once, watch_finalize);
}

void make_progress() {
    static auto* const progress = symbol<void()>("opal_progress");
    if (progress != nullptr) {
        progress();
    }
}

} // namespace rdv::bridge::open_mpi
