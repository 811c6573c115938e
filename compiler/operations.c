#include "compiler/operations.h"

#include "compiler/edits.h"
#include "compiler/read_operations.h"
#include "compiler/show.h"
#include "protocol/compiler_link.h"

static const struct {
    const char *op;
    operation *run;
} operations[] = {
    /* For the daemon. */
    {"attach", operation_attach},
    {"update", operation_update},
    {"reload", operation_reload},
    {"narrow", operation_narrow},
    {"reset", operation_reset},
    {"allow", operation_allow},
    {"revoke", operation_revoke},
    {"network", operation_network},
    {"refresh", operation_refresh},
    {"show", operation_show},
    {"settings", operation_check_settings},
    /* For the inspector and the commands. */
    {"read-sources", read_sources},
    {"read-within", read_within},
    {"read-network", read_network},
    {"read-certificates", read_certificates},
    {"read-labels", read_labels},
    {"read-giver", read_giver},
};

static int run(struct task *task, struct error *error)
{
    for (size_t i = 0; i < COUNT(operations); i++)
        if (json_is_text(json_object_object_get(task->request, "op"), operations[i].op))
            return operations[i].run(task, error);
    return fail(error, -EPROTO, COMPILER_PROGRAM " is of another version; restart the daemon");
}

void operations_run(struct task *task)
{
    struct error error = {""};
    int err = run(task, &error);

    if (err) {
        json_set_text(task->result, "error", error.text);
        json_set_int(task->result, "code", -err);
    }
}
