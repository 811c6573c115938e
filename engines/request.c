#include "engines/request.h"

#include <sys/stat.h>

#include "base/file.h"
#include "protocol/control.h"

#define REQUEST_FILE "%s/postern-request.json"

int request_write_file(const char *path, const char *text, mode_t mode, struct error *error)
{
    struct stat old;
    int err = file_replace(path, text, strlen(text),
                           stat(path, &old) == 0 ? old.st_mode & ACCESSPERMS : mode);

    return err ? fail_errno(error, err, "cannot write %s", path) : 0;
}

int request_save(const char *bundle, const struct spec *spec, struct error *error)
{
    AUTO_FREE char *path = xasprintf(REQUEST_FILE, bundle);
    AUTO_JSON json_object *request = control_request_for("attach", spec);

    return request_write_file(path, json_line(request), 0600, error);
}

int request_tell(const char *op, const char *bundle, const struct spec *spec, struct error *error)
{
    AUTO_JSON json_object *request = control_request_for(op, spec);

    return control_start_daemon(error) ?: control_call(request, -1, NULL, error) ?: request_save(bundle, spec, error);
}

static int load(const char *format, const char *bundle, json_object **object, struct error *error)
{
    AUTO_FREE char *path = xasprintf(format, bundle);
    int err = json_read_file(path, CONTROL_MESSAGE_MAX, object);

    return err ? fail_errno(error, err, "cannot read %s", path) : 0;
}

int request_load(const char *bundle, struct spec *spec, struct error *error)
{
    AUTO_JSON json_object *request = NULL;
    int err = load(REQUEST_FILE, bundle, &request, error);

    if (!err && (err = spec_read(spec, SPEC_REQUEST, request, error)))
        return fail(error, err, REQUEST_FILE " is damaged: %s", bundle, error->text);
    return err;
}

int request_load_config(const char *bundle, json_object **config, struct error *error)
{
    return load("%s/config.json", bundle, config, error);
}
