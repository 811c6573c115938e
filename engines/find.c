#include "engines/find.h"

#include "engines/adapter.h"
#include "engines/api.h"

#define UNIX_SCHEME "unix://"
#define NAMING_TIMEOUT_S 3
#define ALL_PATH "/containers/json?all=1"
/* {"name":["^/?NAME$"]} */
#define NAME_FILTER "&filters=%%7B%%22name%%22%%3A%%5B%%22%%5E%%2F%%3F%s%%24%%22%%5D%%7D"

int engine_sockets(struct texts *sockets, struct error *error)
{
    const char *host = getenv("DOCKER_HOST");

    if (host && *host && !text_starts_with(host, UNIX_SCHEME "/"))
        return fail(error, -EPROTONOSUPPORT,
                    "DOCKER_HOST is '%s', but the engine must be on this host: use unix:///PATH",
                    host);
    if (host && *host)
        ARRAY_ADD(sockets, xstrdup(host + strlen(UNIX_SCHEME)));
    for (const struct adapter *const *adapter = adapters; !(host && *host) && *adapter; adapter++)
        if (access((*adapter)->socket, F_OK) == 0 || errno == EACCES)
            ARRAY_ADD(sockets, xstrdup((*adapter)->socket));
    if (sockets->count == 0)
        return fail(error, -ENOENT,
                    "no container engine found; start Docker or podman.socket, or set DOCKER_HOST");
    return 0;
}

int engine_find(const char *name, struct container *container, struct error *error)
{
    AUTO(texts_free) struct texts sockets = {0};
    int err = engine_sockets(&sockets, error);

    ARRAY_EACH (socket, &sockets) {
        err = container_inspect(*socket, name, container, error);
        if (err != -ENXIO && err != -ECONNREFUSED)
            break;
    }
    return err;
}

static int add_listed(const char *socket, const char *path, json_object *containers,
                      struct error *error)
{
    AUTO_JSON json_object *listed = NULL;
    int err = api_get(socket, path, &listed, error);

    for (size_t i = 0; i < json_count(listed); i++) {
        json_object *names = json_get(json_at(listed, i), "Names", json_type_array);
        const char *name = NULL;

        /* The names that links give it have a second slash. */
        for (size_t k = 0; !name && k < json_count(names); k++)
            name = container_plain_name(json_text(json_at(names, k)));
        containers_add(containers, json_get_text(json_at(listed, i), "Id"), name);
    }
    return err;
}

int engine_list_running(json_object **containers, struct error *error)
{
    AUTO(texts_free) struct texts sockets = {0};
    AUTO_JSON json_object *found = json_new_array();
    int err = engine_sockets(&sockets, error);
    bool answered = false;

    ARRAY_EACH (socket, &sockets) {
        err = add_listed(*socket, "/containers/json", found, error);
        if (err && err != -ECONNREFUSED)
            return err;
        answered |= !err;
    }
    if (!answered)
        return err;
    *containers = TAKE(found);
    return 0;
}

static void add_stored(const struct adapter *adapter, json_object *sandboxes,
                       json_object *containers)
{
    AUTO_JSON json_object *seen = json_new();

    for (size_t i = 0; adapter->list_stored && i < json_count(sandboxes); i++) {
        const char *directory = json_get_text(json_at(sandboxes, i), "home");
        AUTO_FREE char *store = directory ? adapter_store_of(directory) : NULL;

        if (store && !json_get_flag(seen, store)) {
            json_set_flag(seen, store, true);
            adapter->list_stored(store, NULL, containers);
        }
    }
}

json_object *engine_list_all(const char *name, json_object *sandboxes)
{
    const char *host = getenv("DOCKER_HOST");
    AUTO_FREE char *path = name ? xasprintf(ALL_PATH NAME_FILTER, name) : xstrdup(ALL_PATH);
    json_object *containers = json_new_array();
    struct error error;

    if (name && !container_plain_name(name))
        return containers;
    api_timeout_s = NAMING_TIMEOUT_S;
    if (host && text_starts_with(host, UNIX_SCHEME "/"))
        (void)add_listed(host + strlen(UNIX_SCHEME), path, containers, &error);
    if (name && json_count(containers) > 0) /* DOCKER_HOST chooses between engines */
        return containers;
    for (const struct adapter *const *adapter = adapters; *adapter; adapter++) {
        int err = add_listed((*adapter)->socket, path, containers, &error);

        if (err == -ETIMEDOUT)
            say("warning: %s, so the names in its files are used", error.text);
        if (err)
            add_stored(*adapter, sandboxes, containers);
    }
    return containers;
}
