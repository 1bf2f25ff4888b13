// The PMIx library's structures, made and read.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include <pmix.h>
#include <pmix_server.h>

namespace rdv::launch::libpmix {

using Infos = std::span<const pmix_info_t>;

/// Throws std::runtime_error unless `status` is a success. `what` completes "the PMIx library cannot".
void check(pmix_status_t status, std::string_view what);

/// An array of pmix_info_t that owns copies of its values.
class InfoArray {
public:
    InfoArray() = default;
    InfoArray(const InfoArray&) = delete;
    InfoArray& operator=(const InfoArray&) = delete;
    ~InfoArray() {
        for (auto& info : infos_) {
            PMIx_Value_destruct(&info.value);
        }
    }

    void add(const char* key, const std::string& text) { load(key, text.c_str(), PMIX_STRING); }
    void add(const char* key, std::uint32_t number) { load(key, &number, PMIX_UINT32); }
    void add(const char* key, bool flag) { load(key, &flag, PMIX_BOOL); }
    void add(const char* key, InfoArray& nested) {
        const pmix_data_array_t array{PMIX_INFO, nested.size(), nested.data()};
        load(key, &array, PMIX_DATA_ARRAY);
    }
    void add_bytes(const char* key, std::string bytes);
    /// Takes what `pack` has made.
    void add_packed(const char* key, const std::string& packed);
    void load(const char* key, const void* value, pmix_data_type_t type) {
        check(PMIx_Info_load(&infos_.emplace_back(), key, value, type), "hold a value");
    }

    [[nodiscard]] pmix_info_t* data() { return infos_.data(); }
    [[nodiscard]] std::size_t size() const { return infos_.size(); }

private:
    std::vector<pmix_info_t> infos_;
};

[[nodiscard]] const pmix_value_t* find(Infos infos, std::string_view key);

[[nodiscard]] pmix_proc_t process_of(const std::string& nspace, pmix_rank_t rank);

/// The value as a number, whatever its integer type. A flag is 0 or 1.
[[nodiscard]] std::optional<std::int64_t> number_in(const pmix_value_t* value);
/// Empty unless the value is a string.
[[nodiscard]] std::string text_in(const pmix_value_t* value);

/// A value of any type as bytes that another host's library can read. Throws std::runtime_error.
[[nodiscard]] std::string pack(const pmix_value_t& value);

/// A key and a value as they stand among a rank's endpoints. Empty if the library packs with type tags, as one that is
/// built for debugging does.
[[nodiscard]] std::string pack_endpoint(const char* key, const pmix_value_t& value);

/// Hands `results` to a callback of the library, which frees them when it is done.
void lend(std::unique_ptr<InfoArray> results, pmix_status_t status, pmix_info_cbfunc_t callback, void* context);

} // namespace rdv::launch::libpmix
