/* Connects to the launcher with the given process id, or to the given address, as a debugger would. Prints
 * "all|local RANK HOST PID PROGRAM" for each rank of each world. With a second argument, it waits for that file and
 * prints them again. */
#include <pmix_tool.h>
#include <string.h>

#include "expect.h"

static pmix_value_t* ask(char* key, const char* nspace) {
    char* keys[] = {key, NULL};
    const bool yes = true;
    pmix_info_t qualifiers[2] = {0};
    PMIx_Info_load(&qualifiers[0], PMIX_QUERY_REFRESH_CACHE, &yes, PMIX_BOOL);
    PMIx_Info_load(&qualifiers[1], PMIX_NSPACE, nspace != NULL ? nspace : "", PMIX_STRING);
    pmix_query_t query = {.keys = keys, .qualifiers = qualifiers, .nqual = nspace != NULL ? 2 : 1};
    pmix_info_t* results = NULL;
    size_t count = 0;
    EXPECT(PMIx_Query_info(&query, 1, &results, &count) == PMIX_SUCCESS && count == 1);
    return &results->value;
}

static void print_table(const char* title, char* key, const char* nspace) {
    const pmix_data_array_t* table = ask(key, nspace)->data.darray;
    EXPECT(table->type == PMIX_PROC_INFO);
    for (size_t index = 0; index < table->size; ++index) {
        const pmix_proc_info_t* entry = (pmix_proc_info_t*)table->array + index;
        printf("%s %u %s %d %s\n", title, entry->proc.rank, entry->hostname, entry->pid, entry->executable_name);
    }
}

static void print_worlds(void) {
    for (char* nspace = strtok(ask(PMIX_QUERY_NAMESPACES, NULL)->data.string, ","); nspace != NULL;
         nspace = strtok(NULL, ",")) {
        print_table("all", PMIX_QUERY_PROC_TABLE, nspace);
        print_table("local", PMIX_QUERY_LOCAL_PROC_TABLE, nspace);
    }
    puts("end");
    fflush(stdout);
}

int main(int argc, char** argv) {
    EXPECT(argc > 1);
    const pid_t launcher = atoi(argv[1]);
    pmix_info_t target = {0};
    if (launcher != 0) {
        PMIx_Info_load(&target, PMIX_SERVER_PIDINFO, &launcher, PMIX_PID);
    } else {
        PMIx_Info_load(&target, PMIX_SERVER_URI, argv[1], PMIX_STRING);
    }
    pmix_proc_t me;
    if (PMIx_tool_init(&me, &target, 1) != PMIX_SUCCESS) {
        fputs("cannot connect\n", stderr);
        return 1;
    }
    print_worlds();
    if (argc > 2) {
        wait_for_file(argv[2]);
        print_worlds();
    }
    return PMIx_tool_finalize();
}
