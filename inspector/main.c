/*
 * postern-inspector judges a container for postern-runc, from its bundle, its engine's files and
 * the host's mounts. It has its own user, and can read every file but write none. What an image's
 * or a pod's author wrote, it hands to postern-compiler. Root checks each change that it proposes.
 */

#include "base/launch.h"
#include "inspector/asking.h"
#include "inspector/lockdown.h"
#include "inspector/steps.h"
#include "protocol/inspector_link.h"

/* clang-format off */
static const struct {
    const char *op;
    step *run;
} steps[] = {
    {"create", step_create}, {"start", step_start}, {"exec", step_exec},
    {"certificates", step_certificates}, {"delete", step_delete},
};
/* clang-format on */

static int run(json_object *request, struct origin *origin, json_object *result,
               struct error *error)
{
    int err = origin_open(origin, json_get_text(request, "id") ?: "",
                          json_get_text(request, "bundle"), error);

    for (size_t i = 0; !err && i < COUNT(steps); i++)
        if (strcmp(json_get_text(request, "op") ?: "", steps[i].op) == 0)
            return steps[i].run(request, origin, result, error);
    return err ?: fail(error, -EPROTO, INSPECTOR_PROGRAM " is of another version");
}

int main(void)
{
    AUTO(origin_free) struct origin origin = {0};
    AUTO_JSON json_object *request = NULL;
    AUTO_JSON json_object *result = json_new();
    AUTO_FD int compiler_link = -1;
    struct error error;

    bridges_list(&origin.bridges); /* that takes a socket, so it comes first */
    int err = inspector_lock_down(&error);

    if (inspector_receive(LINK_FD, &request, &compiler_link))
        return STATUS_FAILED;
    asking_start(compiler_link);
    if (err || run(request, &origin, result, &error))
        json_set_text(result, "error", error.text);
    return inspector_send(LINK_FD, result, -1) ? STATUS_FAILED : STATUS_OK;
}
