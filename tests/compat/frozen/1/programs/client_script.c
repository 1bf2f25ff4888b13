/* Makes the calls of <rdv/rdv.h> that its arguments name, and prints "COMMAND: STATUS DETAILS" for each. */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <rdv/rdv.h>

#include "expect.h"

static rdv_options options = RDV_OPTIONS_INIT;
static rdv_client* client;
static rdv_group* group;
static volatile sig_atomic_t signalled;

static void on_signal(int number) {
    signalled = number;
}

static int was_signalled(void* context) {
    (void)context;
    return signalled;
}

static void on_death(const char* message, void* context) {
    printf("%s: %s\n", (const char*)context, message);
}

static void report(const char* command, rdv_status status, const char* details) {
    printf("%s: %s %s\n", command, rdv_status_name(status), status == RDV_OK ? details : rdv_last_error());
}

static void report_entries(const char* command, rdv_status status, rdv_entries** entries) {
    char all[1024] = "";
    for (int rank = 0; rank < rdv_entries_count(*entries); ++rank) {
        snprintf(all + strlen(all), sizeof all - strlen(all), "[%s]", rdv_entries_get(*entries, rank, NULL));
    }
    rdv_entries_free(*entries);
    report(command, status, all);
}

static void look_up(const char* command, const char* name, int flags) {
    char* value = NULL;
    const rdv_status status = rdv_lookup(client, name, flags, &options, &value, NULL);
    report(command, status, value);
    rdv_free(value);
}

static void join(const char* name, int jobs, int ranks) {
    const rdv_status status = rdv_group_join(client, name, jobs, ranks, &options, &group);
    char seat[100];
    snprintf(seat, sizeof seat, "job %d of %d, rank %d of %d", rdv_group_position(group), rdv_group_jobs(group),
             rdv_group_first_rank(group, rdv_group_position(group)),
             rdv_group_first_rank(group, rdv_group_jobs(group)));
    report("join", status, seat);
}

/* Returns the number of arguments that the command took, or -1 if it is none of these. */
static int call(const char* command, char** word) {
    rdv_entries* entries = NULL;
    if (!strcmp(command, "publish") || !strcmp(command, "persist")) {
        const int flags = !strcmp(command, "persist") ? RDV_PUBLISH_PERSISTENT | RDV_PUBLISH_REPLACE : 0;
        report(command, rdv_publish(client, word[0], word[1], strlen(word[1]), flags, &options), "");
        return 2;
    }
    if (!strcmp(command, "lookup") || !strcmp(command, "take")) {
        look_up(command, word[0], !strcmp(command, "take") ? RDV_LOOKUP_WAIT | RDV_LOOKUP_TAKE : 0);
        return 1;
    }
    if (!strcmp(command, "unpublish")) {
        report(command, rdv_unpublish(client, word[0], &options), "");
        return 1;
    }
    if (!strcmp(command, "fence")) {
        report_entries(
            command,
            rdv_fence(client, word[0], atoi(word[1]), atoi(word[2]), word[3], strlen(word[3]), &options, &entries),
            &entries);
        return 4;
    }
    if (!strcmp(command, "join")) {
        join(word[0], atoi(word[1]), atoi(word[2]));
        return 3;
    }
    if (!strcmp(command, "meet")) {
        report_entries(command, rdv_group_fence(group, word[0], strlen(word[0]), &options, &entries), &entries);
        return 1;
    }
    if (!strcmp(command, "fail")) {
        rdv_group_leave(group, word[0]);
        return 1;
    }
    if (!strcmp(command, "check")) {
        report(command, rdv_group_check(group), "");
        return 0;
    }
    return -1;
}

static int control(const char* command, char** word) {
    if (!strcmp(command, "until")) {
        wait_for_file(word[0]);
        return 1;
    }
    if (!strcmp(command, "exit")) {
        exit(atoi(word[0]));
    }
    if (!strcmp(command, "fork")) {
        if (fork() != 0) {
            _exit(0);
        }
    } else if (!strcmp(command, "reopen")) {
        rdv_client_close(client);
        report(command, rdv_client_open(NULL, &client), "");
    } else if (!strcmp(command, "stubborn")) {
        signal(SIGTERM, SIG_IGN);
    } else {
        abort();
    }
    return 0;
}

int main(int argc, char** argv) {
    setvbuf(stdout, NULL, _IOLBF, 0);
    signal(SIGUSR1, on_signal);
    options.interrupted = was_signalled;
    options.death_handler = on_death;
    options.context = "handler";
    if (rdv_client_open(NULL, &client) != RDV_OK) {
        fprintf(stderr, "%s\n", rdv_last_error());
        return 1;
    }
    for (int next = 1; next < argc; ++next) {
        const int taken = call(argv[next], &argv[next + 1]);
        next += taken >= 0 ? taken : control(argv[next], &argv[next + 1]);
    }
    return 0;
}
