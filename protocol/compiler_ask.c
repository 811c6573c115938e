#include "protocol/compiler_ask.h"

#include "protocol/control.h"

int (*compiler_runner)(struct compiler_call *call, const int *inputs, size_t count,
                       struct error *error) = compiler_run;

json_object *compiler_request(const char *op)
{
    json_object *request = json_new();

    json_set_text(request, "op", op);
    return request;
}

int compiler_ask(json_object *request, json_object **result, struct error *error)
{
    AUTO(compiler_call_free)
    struct compiler_call call = {
        .link = -1, .request = json_object_get(request), .result_max = CONTROL_MESSAGE_MAX};
    int err = compiler_runner(&call, NULL, 0, error);

    if (!err) {
        *result = TAKE(call.result);
        return 0;
    }
    AUTO_FREE char *shown = text_show(error->text, strlen(error->text));

    return fail(error, err, "%s", shown);
}
