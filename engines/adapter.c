#include "engines/adapter.h"

const struct adapter *const adapters[] = {&adapter_docker, &adapter_podman, NULL};

const struct adapter *adapter_of_socket(const char *socket)
{
    const struct adapter *named = &adapter_docker;

    for (const struct adapter *const *adapter = adapters; *adapter; adapter++)
        if (strstr(socket, (*adapter)->name))
            named = *adapter;
    return named;
}

const struct adapter *adapter_of_file(const char *path, const char **id)
{
    const struct adapter *keeper = NULL;

    *id = stores_id_in(path);
    for (const struct adapter *const *adapter = adapters; *id && *adapter; adapter++)
        if (text_starts_with(*id + CONTAINER_ID_LEN, (*adapter)->files_in) &&
            (!keeper || strlen((*adapter)->files_in) > strlen(keeper->files_in)))
            keeper = *adapter;
    return keeper;
}

char *adapter_store_of(const char *directory)
{
    const char *slash = strrchr(directory, '/');

    return must(strndup(directory, slash ? (size_t)(slash + 1 - directory) : 0));
}
