#include "client-lib/src/interposing.h"

#include <map>
#include <span>

#include <dlfcn.h>
#include <link.h>
#include <sys/mman.h>
#include <unistd.h>

namespace rdv::client {
namespace {

template <typename Target> Target* at(ElfW(Addr) address) {
    return reinterpret_cast<Target*>(address); // NOLINT(performance-no-int-to-ptr): the loader gives numbers.
}

struct Binding {
    std::string_view name;
    void* function;
};

/// Points the object's imports of the name at the function.
int rebind_in(dl_phdr_info* object, std::size_t /*size*/, void* data) {
    const auto& binding = *static_cast<const Binding*>(data);
    const auto page_of = [](ElfW(Addr) address) { return address - address % static_cast<unsigned>(::getpagesize()); };
    std::map<ElfW(Sxword), ElfW(Addr)> facts;
    ElfW(Addr) read_only_end = 0;
    for (const auto& segment : std::span(object->dlpi_phdr, object->dlpi_phnum)) {
        const auto address = object->dlpi_addr + segment.p_vaddr;
        if (segment.p_type == PT_GNU_RELRO) {
            read_only_end = page_of(address + segment.p_memsz);
        } else if (segment.p_type == PT_DYNAMIC) {
            for (const auto* entry = at<const ElfW(Dyn)>(address); entry->d_tag != DT_NULL; ++entry) {
                facts[entry->d_tag] = entry->d_un.d_ptr;
            }
        }
    }
    for (const auto& [table, bytes] : {std::pair(DT_JMPREL, DT_PLTRELSZ), {DT_RELA, DT_RELASZ}}) {
        for (const auto& entry : std::span(at<const ElfW(Rela)>(facts[table]), facts[bytes] / sizeof(ElfW(Rela)))) {
            const auto& symbol = at<const ElfW(Sym)>(facts[DT_SYMTAB])[ELF64_R_SYM(entry.r_info)];
            const auto slot = object->dlpi_addr + entry.r_offset;
            if (symbol.st_shndx == SHN_UNDEF && at<const char>(facts[DT_STRTAB] + symbol.st_name) == binding.name &&
                ::mprotect(at<void>(page_of(slot)), 1, PROT_READ | PROT_WRITE) == 0) {
                *at<void*>(slot) = binding.function;
                ::mprotect(at<void>(page_of(slot)), 1, slot < read_only_end ? PROT_READ : PROT_READ | PROT_WRITE);
            }
        }
    }
    return 0;
}

} // namespace

void rebind(std::string_view name, void* function) {
    Binding binding{name, function};
    ::dl_iterate_phdr(rebind_in, &binding);
}

void* next_definition(const std::string& name, const void* caller) {
    void* function = ::dlsym(RTLD_NEXT, name.c_str());
    Dl_info object{};
    // A plug-in's own dependencies are not in the global scope.
    if (function == nullptr && ::dladdr(caller, &object) != 0) {
        if (void* plugin = ::dlopen(object.dli_fname, RTLD_LAZY | RTLD_NOLOAD)) {
            function = ::dlsym(plugin, name.c_str());
        }
    }
    // The real library may have been loaded before this one.
    function = function != nullptr ? function : ::dlsym(RTLD_DEFAULT, name.c_str());
    Dl_info own{};
    ::dladdr(reinterpret_cast<void*>(&next_definition), &own);
    if (function == nullptr || ::dladdr(function, &object) == 0 || object.dli_fbase == own.dli_fbase) {
        return nullptr;
    }
    ::dlopen(object.dli_fname, RTLD_LAZY | RTLD_NOLOAD);
    return function;
}

} // namespace rdv::client
