/* How every plug-in of Open MPI begins. This repeats opal/mca/mca.h, which few installations have. Open MPI passes over
 * a plug-in whose version numbers are not its own. */
#ifndef RDV_OMPI_COMPONENT_H
#define RDV_OMPI_COMPONENT_H

#include <stdint.h>

typedef void (*Callback)(void);

typedef struct {
    int mca_version[3];
    char project[16];
    int project_version[3];
    char framework[32];
    int framework_version[3];
    char name[64];
    int version[3];
    int (*open)(void);
    Callback close_query_register[3];
    int32_t flags;
    char reserved[28];
    uint32_t metadata;
    char reserved_metadata[32];
} Component;

#endif
