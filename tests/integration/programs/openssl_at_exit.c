/* Preloaded, it says whether OpenSSL can still be used once all the exit handlers of the program have run. */
#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>

__attribute__((destructor)) static void report(void) {
    int (*init_crypto)(uint64_t, const void*) = NULL;
    *(void**)&init_crypto = dlsym(RTLD_DEFAULT, "OPENSSL_init_crypto");
    if (init_crypto != NULL) {
        (void)fprintf(stderr, "OpenSSL is %s at the exit\n", init_crypto(0, NULL) == 1 ? "usable" : "torn down");
    }
}
