// The library throws and catches inside itself, between two exceptions of the program's own.
#include <cstdio>
#include <stdexcept>

#include <rdv/rdv.hpp>

int main() {
    for (int round = 0; round < 2; ++round) {
        try {
            try {
                const rdv::Client client;
            } catch (const rdv::Error& error) {
                throw std::out_of_range(error.what());
            }
        } catch (const std::logic_error& error) {
            std::printf("caught: %s\n", error.what());
        }
    }
}
