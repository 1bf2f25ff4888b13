/* Uses what Slurm's libpmi2 offers, and prints its rank, the size and its program's number.
 * With the argument "abort", the last rank aborts instead. With "spawn", it starts two children. */
#include <slurm/pmi2.h>
#include <string.h>

#include "expect.h"

#define OK(call) EXPECT((call) == PMI2_SUCCESS)

static int rank = 0;
static int size = 0;

static const char* card_of(int owner) {
    static char text[64];
    snprintf(text, sizeof text, "rank %d; a=b;", (owner + size) % size);
    return text;
}

static void exchange_keys(void) {
    char job[PMI2_MAX_VALLEN];
    char key[PMI2_MAX_KEYLEN];
    char value[PMI2_MAX_VALLEN];
    int length = 0;
    OK(PMI2_Job_GetId(job, sizeof job));
    snprintf(key, sizeof key, "card-%d", rank);
    OK(PMI2_KVS_Put(key, card_of(rank)));
    OK(PMI2_KVS_Fence());
    for (int peer = 0; peer < size; ++peer) {
        snprintf(key, sizeof key, "card-%d", peer);
        OK(PMI2_KVS_Get(job, PMI2_ID_NULL, key, value, sizeof value, &length));
        EXPECT(strcmp(value, card_of(peer)) == 0);
    }
    EXPECT(PMI2_KVS_Get(job, PMI2_ID_NULL, "absent", value, sizeof value, &length) != PMI2_SUCCESS);
}

static void read_attributes(void) {
    char value[PMI2_MAX_VALLEN];
    int found = 0;
    OK(PMI2_Info_GetJobAttr("universeSize", value, sizeof value, &found));
    EXPECT(found && atoi(value) == size);
    OK(PMI2_Info_GetJobAttr("PMI_process_mapping", value, sizeof value, &found));
    EXPECT(found && strncmp(value, "(vector,", 8) == 0);
    const int first_here = rank - atoi(getenv("RDV_LOCAL_RANK"));
    if (rank == first_here) {
        OK(PMI2_Info_PutNodeAttr("leader", card_of(rank)));
    }
    OK(PMI2_Info_GetNodeAttr("leader", value, sizeof value, &found, 1));
    EXPECT(found && strcmp(value, card_of(first_here)) == 0);
    OK(PMI2_Info_GetNodeAttr("absent", value, sizeof value, &found, 0));
    EXPECT(!found);
}

static void form_ring(void) {
    char left[PMI2_MAX_VALLEN];
    char right[PMI2_MAX_VALLEN];
    int place = -1;
    int places = 0;
    OK(PMIX_Ring(card_of(rank), &place, &places, left, right, PMI2_MAX_VALLEN));
    EXPECT(place == rank && places == size);
    EXPECT(strcmp(left, card_of(rank - 1)) == 0);
    EXPECT(strcmp(right, card_of(rank + 1)) == 0);
}

static void use_names(void) {
    char port[PMI2_MAX_VALLEN];
    if (rank == 0) {
        OK(PMI2_Nameserv_publish("ocean", NULL, "port#1"));
    }
    OK(PMI2_KVS_Fence());
    OK(PMI2_Nameserv_lookup("ocean", NULL, port, sizeof port));
    EXPECT(strcmp(port, "port#1") == 0);
    OK(PMI2_KVS_Fence());
    if (rank == 0) {
        OK(PMI2_Nameserv_unpublish("ocean", NULL));
        EXPECT(PMI2_Nameserv_lookup("ocean", NULL, port, sizeof port) != PMI2_SUCCESS);
    }
}

static void spawn(const char* program) {
    const char* words[] = {"child"};
    const char** word_lists[] = {words};
    int word_count = 1;
    const int ranks = 2;
    const MPID_Info greeting = {.key = "greeting", .value = "hello"};
    const MPID_Info* keys[] = {&greeting};
    char job[PMI2_MAX_VALLEN] = "";
    int errors[2] = {0};
    OK(PMI2_Job_Spawn(1, &program, &word_count, word_lists, &ranks, NULL, NULL, 1, keys, job, sizeof job, errors));
    EXPECT(job[0] != 0);
}

int main(int argc, char** argv) {
    int spawned = 1;
    int app = -1;
    OK(PMI2_Init(&spawned, &size, &rank, &app));
    EXPECT(spawned == (argc > 1 && strcmp(argv[1], "child") == 0));
    if (spawned) {
        char value[PMI2_MAX_VALLEN];
        int length = 0;
        OK(PMI2_KVS_Get(NULL, PMI2_ID_NULL, "greeting", value, sizeof value, &length));
        printf("%s, child %d of %d\n", value, rank, size);
        return PMI2_Finalize();
    }
    if (argc > 1 && strcmp(argv[1], "spawn") == 0) {
        spawn(argv[0]);
        return PMI2_Finalize();
    }
    if (argc > 1 && strcmp(argv[1], "abort") == 0 && rank == size - 1) {
        PMI2_Abort(1, "out of cheese");
    }
    exchange_keys();
    read_attributes();
    form_ring();
    use_names();
    printf("%d of %d in %d\n", rank, size, app);
    return PMI2_Finalize();
}
