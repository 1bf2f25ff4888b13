/* <rdv/rdv.h> with bad arguments, with values at the limit, and from many threads. */
#include <pthread.h>
#include <string.h>

#include <rdv/rdv.h>

#include "expect.h"

#define REFUSED(call, status, words) EXPECT((call) == (status) && strstr(rdv_last_error(), words))

enum { value_limit = 16 << 20, name_limit = 2048, thread_count = 8 };

static rdv_client* client;

static void bad_arguments(void) {
    rdv_client* unopened = NULL;
    rdv_group* group = NULL;
    REFUSED(rdv_client_open("rdv://nonsense", &unopened), RDV_BAD_URI, "URI");
    REFUSED(rdv_publish(NULL, "a", "", 0, 0, NULL), RDV_INVALID, "`client` is NULL");
    REFUSED(rdv_publish(client, NULL, "", 0, 0, NULL), RDV_INVALID, "`name` is NULL");
    REFUSED(rdv_publish(client, "a", NULL, 1, 0, NULL), RDV_INVALID, "`value` is NULL");
    REFUSED(rdv_publish(client, "", "", 0, 0, NULL), RDV_INVALID, "empty");
    REFUSED(rdv_publish(client, "\xff", "", 0, 0, NULL), RDV_INVALID, "not UTF-8");
    REFUSED(rdv_publish(client, "rdv/job/1", "", 0, 0, NULL), RDV_INVALID, "keeps for itself");
    REFUSED(rdv_publish(client, "a", "", 0, RDV_LOOKUP_WAIT, NULL), RDV_INVALID, "flags");
    REFUSED(rdv_lookup(client, "a", 0, NULL, NULL, NULL), RDV_INVALID, "`value` is NULL");
    REFUSED(rdv_fence(client, "f", 0, RDV_ANY_RANK, NULL, 0, NULL, NULL), RDV_INVALID, "participants");
    REFUSED(rdv_fence(client, "f", 2, 2, NULL, 0, NULL, NULL), RDV_INVALID, "from 0 to 1");
    REFUSED(rdv_group_join(client, "g", -1, 1, NULL, &group), RDV_INVALID, "`jobs` is -1");
    REFUSED(rdv_group_join(client, "g", 1 << 30, 1, NULL, &group), RDV_LIMIT, "1048576");
    EXPECT(unopened == NULL && group == NULL);
}

static void bad_options(void) {
    struct {
        rdv_options known;
        long newer;
    } options = {RDV_OPTIONS_INIT, 0};
    rdv_group* group = NULL;
    options.known.min_jobs = 3;
    REFUSED(rdv_group_join(client, "g", 2, 1, &options.known, &group), RDV_INVALID, "min_jobs is 3");
    options.known.timeout_seconds = -2;
    REFUSED(rdv_unpublish(client, "a", &options.known), RDV_INVALID, "timeout_seconds");
    options.known.timeout_seconds = 0;
    options.known.struct_size = 0;
    REFUSED(rdv_unpublish(client, "a", &options.known), RDV_INVALID, "struct_size");
    options.known.struct_size = sizeof options;
    EXPECT(rdv_unpublish(client, "a", &options.known) == RDV_NOT_FOUND);
    options.newer = 1;
    REFUSED(rdv_unpublish(client, "a", &options.known), RDV_UNSUPPORTED, "newer rdv");
}

static void at_the_limits(void) {
    static char name[name_limit + 2];
    static char value[value_limit + 1];
    for (int index = 0; index < value_limit; ++index) {
        value[index] = (char)(index % 251);
    }
    memset(name, '"', name_limit + 1);
    REFUSED(rdv_publish(client, name, "", 0, 0, NULL), RDV_LIMIT, "2049 bytes, and the limit is 2048");
    name[name_limit] = '\0';
    REFUSED(rdv_publish(client, name, value, value_limit + 1, 0, NULL), RDV_LIMIT, "limit is 16777216");
    for (size_t size = 0; size <= value_limit; size += value_limit) {
        char* found = NULL;
        size_t found_size = 1;
        EXPECT(rdv_publish(client, name, value, size, 0, NULL) == RDV_OK);
        EXPECT(rdv_lookup(client, name, RDV_LOOKUP_TAKE, NULL, &found, &found_size) == RDV_OK);
        EXPECT(found_size == size && memcmp(found, value, size) == 0 && found[size] == '\0');
        rdv_free(found);
    }
}

static void* enter_fences(void* argument) {
    const int rank = *(const int*)argument;
    EXPECT(rdv_last_error()[0] == '\0');
    for (int round = 0; round < 20; ++round) {
        const char own = (char)(rank + round);
        rdv_entries* entries = NULL;
        EXPECT(rdv_fence(client, "threads", thread_count, rank, &own, 1, NULL, &entries) == RDV_OK);
        for (int other = 0; other < thread_count; ++other) {
            EXPECT(*rdv_entries_get(entries, other, NULL) == other + round);
        }
        EXPECT(rdv_entries_get(entries, thread_count, NULL) == NULL);
        rdv_entries_free(entries);
    }
    return NULL;
}

static void from_many_threads(void) {
    pthread_t threads[thread_count];
    int ranks[thread_count];
    for (int rank = 0; rank < thread_count; ++rank) {
        ranks[rank] = rank;
        EXPECT(pthread_create(&threads[rank], NULL, enter_fences, &ranks[rank]) == 0);
    }
    for (int rank = 0; rank < thread_count; ++rank) {
        pthread_join(threads[rank], NULL);
    }
}

int main(void) {
    EXPECT(rdv_client_open(NULL, &client) == RDV_OK);
    bad_arguments();
    bad_options();
    at_the_limits();
    from_many_threads();
    rdv_client_close(client);
    return 0;
}
