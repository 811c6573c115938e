#include "daemon/probe.h"

#include "daemon/report/describe.h"

void probe_print(const char *config_error)
{
    AUTO_JSON json_object *report = json_new();
    struct error error;
    int err = kernel_try(&error);

    describe_config(report);
    json_set_text(report, "config_error", config_error);
    json_set_int(report, "programs_errno", -err);
    json_set_text(report, "programs_error", err ? error.text : NULL);
    json_print(report);
}
