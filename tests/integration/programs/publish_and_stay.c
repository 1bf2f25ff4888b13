/* Publishes each argument as a name, and keeps them until a line comes on stdin. */
#include <stdio.h>

#include <rdv/rdv.h>

int main(int argc, char** argv) {
    rdv_client* client = NULL;
    int failed = rdv_client_open(NULL, &client) != RDV_OK;
    for (int i = 1; i < argc && !failed; ++i) {
        failed = rdv_publish(client, argv[i], "own", 3, 0, NULL) != RDV_OK;
    }
    puts(failed ? rdv_last_error() : "published");
    fflush(stdout);
    return failed || getchar() != '\n';
}
