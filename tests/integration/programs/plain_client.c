/* A client without MPI, for what the rdv command cannot do.
     publish NAME BYTES    a persistent value of that size
     hold NAME BYTES       a value that the lease owns; prints "holding" and lives until its stdin ends
     lookup NAME CALLS     that many waiting lookups at once; prints each value's size
     member GROUP JOBS     prints "joined", lives until its stdin ends, and prints a death instead of being ended */
#include <rdv/rdv.h>

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static rdv_client* client;

static void expect_success(rdv_status status) {
    if (status != RDV_OK) {
        fprintf(stderr, "%s: %s\n", rdv_status_name(status), rdv_last_error());
        _exit(1);
    }
}

static void say(const char* text, void* unused) {
    (void)unused;
    puts(text);
    fflush(stdout);
}

static void linger(const char* text) {
    say(text, NULL);
    char ignored = 0;
    while (read(STDIN_FILENO, &ignored, 1) > 0) {
    }
}

static void publish(const char* name, size_t size, int flags) {
    char* value = calloc(size + 1, 1);
    expect_success(rdv_publish(client, name, value, size, flags, NULL));
    free(value);
}

static void* look_up(void* name) {
    char* value = NULL;
    size_t size = 0;
    expect_success(rdv_lookup(client, name, RDV_LOOKUP_WAIT, NULL, &value, &size));
    printf("%zu\n", size);
    rdv_free(value);
    return NULL;
}

static void look_up_at_once(char* name, size_t calls) {
    pthread_t* threads = calloc(calls, sizeof *threads);
    for (size_t i = 0; i < calls; ++i) {
        pthread_create(&threads[i], NULL, look_up, name);
    }
    for (size_t i = 0; i < calls; ++i) {
        pthread_join(threads[i], NULL);
    }
    free(threads);
}

static void be_member(const char* name, int jobs) {
    rdv_options options = RDV_OPTIONS_INIT;
    options.on_death = RDV_ON_DEATH_NOTIFY;
    options.death_handler = say;
    rdv_group* group = NULL;
    expect_success(rdv_group_join(client, name, jobs, 1, &options, &group));
    linger("joined");
    say(rdv_status_name(rdv_group_check(group)), NULL);
    rdv_group_leave(group, NULL);
}

int main(int argc, char** argv) {
    if (argc != 4) {
        return 2;
    }
    const size_t number = strtoul(argv[3], NULL, 10);
    expect_success(rdv_client_open(NULL, &client));
    if (strcmp(argv[1], "publish") == 0) {
        publish(argv[2], number, RDV_PUBLISH_PERSISTENT);
    } else if (strcmp(argv[1], "hold") == 0) {
        publish(argv[2], number, 0);
        linger("holding");
    } else if (strcmp(argv[1], "lookup") == 0) {
        look_up_at_once(argv[2], number);
    } else {
        be_member(argv[2], (int)number);
    }
    rdv_client_close(client);
    return 0;
}
