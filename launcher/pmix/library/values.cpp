#include "launcher/pmix/library/values.h"

#include <cstdlib>
#include <cstring>
#include <stdexcept>

#include <fmt/core.h>

namespace rdv::launch::libpmix {
namespace {

template <typename Item> std::string pack_one(Item item, pmix_data_type_t type) {
    pmix_data_buffer_t buffer{};
    const auto status = PMIx_Data_pack(nullptr, &buffer, static_cast<void*>(&item), 1, type);
    const std::unique_ptr<char, decltype(&std::free)> owned(buffer.base_ptr, &std::free);
    check(status, "pack a value");
    return {owned.get(), buffer.bytes_used};
}

} // namespace

void check(pmix_status_t status, std::string_view what) {
    if (status != PMIX_SUCCESS && status != PMIX_OPERATION_SUCCEEDED) {
        throw std::runtime_error(fmt::format("the PMIx library cannot {}: {}", what, PMIx_Error_string(status)));
    }
}

const pmix_value_t* find(Infos infos, std::string_view key) {
    for (const auto& info : infos) {
        if (key == info.key) {
            return &info.value;
        }
    }
    return nullptr;
}

pmix_proc_t process_of(const std::string& nspace, pmix_rank_t rank) {
    pmix_proc_t process{};
    nspace.copy(process.nspace, PMIX_MAX_NSLEN);
    process.rank = rank;
    return process;
}

void InfoArray::add_bytes(const char* key, std::string bytes) {
    const pmix_byte_object_t object{bytes.data(), bytes.size()};
    load(key, &object, PMIX_BYTE_OBJECT);
}

void InfoArray::add_packed(const char* key, const std::string& packed) {
    auto bytes = packed;
    pmix_data_buffer_t buffer{bytes.data(), bytes.data() + bytes.size(), bytes.data(), bytes.size(), bytes.size()};
    pmix_info_t info{};
    std::string_view(key).copy(info.key, PMIX_MAX_KEYLEN);
    std::int32_t count = 1;
    check(PMIx_Data_unpack(nullptr, &buffer, &info.value, &count, PMIX_VALUE), "read a value");
    infos_.push_back(info);
}

std::optional<std::int64_t> number_in(const pmix_value_t* value) {
    switch (value != nullptr ? value->type : PMIX_UNDEF) {
    case PMIX_BOOL:
        return value->data.flag ? 1 : 0;
    case PMIX_INT:
    case PMIX_INT32:
        return value->data.int32;
    case PMIX_UINT:
    case PMIX_UINT32:
        return value->data.uint32;
    case PMIX_SIZE:
        return static_cast<std::int64_t>(value->data.size);
    case PMIX_INT64:
    case PMIX_UINT64:
        return value->data.int64;
    default:
        return std::nullopt;
    }
}

std::string text_in(const pmix_value_t* value) {
    return value != nullptr && value->type == PMIX_STRING && value->data.string != nullptr ? value->data.string : "";
}

std::string pack(const pmix_value_t& value) {
    return pack_one(value, PMIX_VALUE);
}

std::string pack_endpoint(const char* key, const pmix_value_t& value) {
    // The type for this is private to the library. It is a count of one, the key and the value.
    auto count = pack_one(std::uint8_t{}, PMIX_BYTE);
    count.pop_back();
    const auto packed_key = pack_one(key, PMIX_STRING);
    return packed_key.starts_with(count) ? packed_key + pack(value).substr(count.size()) : "";
}

void lend(std::unique_ptr<InfoArray> results, pmix_status_t status, pmix_info_cbfunc_t callback, void* context) {
    auto* lent = results.release();
    callback(
        status, lent->data(), lent->size(), context, [](void* returned) { delete static_cast<InfoArray*>(returned); },
        lent);
}

} // namespace rdv::launch::libpmix
