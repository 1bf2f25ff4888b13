/* Calls PMIx itself, as its argument says, in a world of two ranks on two hosts. */
#include <pmix.h>
#include <string.h>

#include "expect.h"

#define OK(call) EXPECT((call) == PMIX_SUCCESS)

static pmix_proc_t me;

static pmix_info_t info(const char* key, const void* value, pmix_data_type_t type) {
    pmix_info_t result = {0};
    OK(PMIx_Info_load(&result, key, value, type));
    return result;
}

static void barrier(void) {
    OK(PMIx_Fence(NULL, 0, NULL, 0));
}

static pmix_status_t publish(const char* key, const pmix_info_t* directive) {
    pmix_info_t items[2] = {info(key, "text", PMIX_STRING)};
    if (directive != NULL) {
        items[1] = *directive;
    }
    return PMIx_Publish(items, directive != NULL ? 2 : 1);
}

static pmix_status_t lookup(const char* key, const pmix_info_t* directive) {
    pmix_pdata_t found = {0};
    strcpy(found.key, key);
    return PMIx_Lookup(&found, 1, directive, directive != NULL ? 1 : 0);
}

static void publish_types(void) {
    const int number = -7;
    const double fraction = 0.25;
    char bytes[] = {'a', 0, 'b'};
    const pmix_byte_object_t object = {bytes, sizeof bytes};
    const pmix_info_t items[] = {info("number", &number, PMIX_INT), info("fraction", &fraction, PMIX_DOUBLE),
                                 info("bytes", &object, PMIX_BYTE_OBJECT), info("text", "words", PMIX_STRING)};
    if (me.rank == 1) {
        OK(PMIx_Publish(items, 4));
    }
    const int all = 0;
    const pmix_info_t wait = info(PMIX_WAIT, &all, PMIX_INT);
    pmix_pdata_t found[] = {{.key = "number"}, {.key = "fraction"}, {.key = "bytes"}, {.key = "text"}};
    OK(PMIx_Lookup(found, 4, &wait, 1));
    EXPECT(found[0].value.type == PMIX_INT && found[0].value.data.integer == number);
    EXPECT(found[1].value.type == PMIX_DOUBLE && found[1].value.data.dval == fraction);
    EXPECT(found[2].value.type == PMIX_BYTE_OBJECT && found[2].value.data.bo.size == sizeof bytes);
    EXPECT(memcmp(found[2].value.data.bo.bytes, bytes, sizeof bytes) == 0);
    EXPECT(found[3].value.type == PMIX_STRING && strcmp(found[3].value.data.string, "words") == 0);
    EXPECT(found[0].proc.rank == 1 && strcmp(found[0].proc.nspace, me.nspace) == 0);
}

static void wait_for_some(void) {
    const int one = 1;
    const pmix_info_t for_one[] = {info(PMIX_WAIT, &one, PMIX_INT), info(PMIX_TIMEOUT, &one, PMIX_INT)};
    pmix_pdata_t found[] = {{.key = "absent"}, {.key = "text"}};
    OK(PMIx_Lookup(found, 2, for_one, 1));
    EXPECT(found[0].value.type == PMIX_UNDEF && found[1].value.type == PMIX_STRING);
    EXPECT(PMIx_Lookup(found, 1, for_one, 2) == PMIX_ERR_TIMEOUT);
}

static void publish_all_or_nothing(void) {
    const pmix_info_t items[] = {info("fresh", "1", PMIX_STRING), info("text", "2", PMIX_STRING)};
    if (me.rank == 0) {
        EXPECT(PMIx_Publish(items, 2) == PMIX_ERR_DUPLICATE_KEY);
        EXPECT(lookup("fresh", NULL) == PMIX_ERR_NOT_FOUND);
    }
}

static void keep_to_ranges(void) {
    const pmix_data_range_t ranges[] = {PMIX_RANGE_PROC_LOCAL, PMIX_RANGE_LOCAL, PMIX_RANGE_NAMESPACE};
    for (int index = 0; index < 3; ++index) {
        const pmix_info_t range = info(PMIX_RANGE, &ranges[index], PMIX_DATA_RANGE);
        if (me.rank == 0) {
            OK(publish("near", &range));
        }
        barrier();
        EXPECT((lookup("near", &range) == PMIX_SUCCESS) == (me.rank == 0 || ranges[index] == PMIX_RANGE_NAMESPACE));
    }
}

static void read_once(void) {
    const pmix_persistence_t first_read = PMIX_PERSIST_FIRST_READ;
    const pmix_info_t once = info(PMIX_PERSISTENCE, &first_read, PMIX_PERSIST);
    if (me.rank == 1) {
        OK(publish("once", &once));
    }
    barrier();
    if (me.rank == 0) {
        OK(lookup("once", NULL));
        EXPECT(lookup("once", NULL) == PMIX_ERR_NOT_FOUND);
        OK(publish("once", NULL));
    }
    barrier();
}

/* "once" is rank 0's by now. */
static void unpublish(void) {
    char* two[] = {"number", "bytes", NULL};
    if (me.rank == 1) {
        OK(PMIx_Unpublish(two, NULL, 0));
        EXPECT(lookup("bytes", NULL) == PMIX_ERR_NOT_FOUND);
        OK(lookup("text", NULL));
        OK(PMIx_Unpublish(NULL, NULL, 0));
        EXPECT(lookup("text", NULL) == PMIX_ERR_NOT_FOUND);
        OK(lookup("once", NULL));
    }
    barrier();
}

static void publish_for_a_time(void) {
    const pmix_persistence_t times[] = {PMIX_PERSIST_PROC, PMIX_PERSIST_APP, PMIX_PERSIST_INDEF};
    const char* keys[] = {"process", "job", "always"};
    for (int index = 0; index < 3; ++index) {
        const pmix_info_t persistence = info(PMIX_PERSISTENCE, &times[index], PMIX_PERSIST);
        OK(publish(keys[index], &persistence));
    }
}

static void ask(void) {
    char* keys[] = {PMIX_QUERY_NAMESPACES, PMIX_QUERY_NUM_PSETS, PMIX_TIME_REMAINING, NULL};
    pmix_query_t query = {.keys = keys};
    pmix_info_t* results = NULL;
    size_t count = 0;
    OK(PMIx_Query_info(&query, 1, &results, &count));
    EXPECT(count == 3);
    EXPECT(strcmp(results[0].value.data.string, me.nspace) == 0);
    EXPECT(results[1].value.data.size == 0);
    printf("%u seconds left\n", results[2].value.data.uint32);
    char* unknown[] = {PMIX_QUERY_QUEUE_LIST, NULL};
    query.keys = unknown;
    EXPECT(PMIx_Query_info(&query, 1, &results, &count) != PMIX_SUCCESS);
}

static void write_log(void) {
    const pmix_info_t lines[] = {info(PMIX_LOG_STDOUT, "one\ntwo", PMIX_STRING),
                                 info(PMIX_LOG_STDERR, "three\n", PMIX_STRING)};
    OK(PMIx_Log(lines, 2, NULL, 0));
}

static pmix_value_t* value_of(const char* world, pmix_rank_t rank, const char* key) {
    pmix_proc_t proc = {.rank = rank};
    strcpy(proc.nspace, world);
    pmix_value_t* value = NULL;
    OK(PMIx_Get(&proc, key, NULL, 0, &value));
    return value;
}

static void spawn(char* program) {
    EXPECT(value_of(me.nspace, PMIX_RANK_WILDCARD, PMIX_LOCAL_PROCS)->data.darray->size == 1);
    char* words[] = {program, "child", NULL};
    char* variables[] = {"PLAIN=1", "PMIX_MINE=2", NULL};
    const pmix_app_t app = {.cmd = program, .argv = words, .env = variables, .maxprocs = 1};
    pmix_nspace_t child;
    OK(PMIx_Spawn(NULL, 0, &app, 1, child));
    printf("%s spawned %u\n", me.nspace, value_of(child, PMIX_RANK_WILDCARD, PMIX_JOB_SIZE)->data.uint32);
    fclose(fopen("asked", "w"));
}

int main(int argc, char** argv) {
    EXPECT(argc == 2);
    OK(PMIx_Init(&me, NULL, 0));
    if (strcmp(argv[1], "names") == 0) {
        publish_types();
        wait_for_some();
        publish_all_or_nothing();
        keep_to_ranges();
        read_once();
        unpublish();
    } else if (strcmp(argv[1], "persist") == 0) {
        publish_for_a_time();
    } else if (strcmp(argv[1], "query") == 0) {
        ask();
        barrier();
    } else if (strcmp(argv[1], "spawn") == 0) {
        spawn(argv[0]);
    } else if (strcmp(argv[1], "child") == 0) {
        const char* parent = value_of(me.nspace, me.rank, PMIX_PARENT_ID)->data.proc->nspace;
        printf("%s gave %s %s\n", parent, getenv("PLAIN"), getenv("PMIX_MINE"));
        wait_for_file("asked");
    } else {
        write_log();
    }
    return PMIx_Finalize(NULL, 0);
}
