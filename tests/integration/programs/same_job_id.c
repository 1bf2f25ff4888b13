/* Preloaded, it makes every job draw the same Open MPI job id: no other draw has four bytes. */
#include <string.h>
#include <sys/random.h>

int getentropy(void* bytes, size_t count) {
    if (count == 4) {
        memset(bytes, 7, count);
        return 0;
    }
    return getrandom(bytes, count, 0) == (ssize_t)count ? 0 : -1;
}
