#include "engines/container.h"

#include <fcntl.h>
#include <net/if.h>
#include <sys/ioctl.h>
#include <sys/stat.h>

#include "base/addr.h"
#include "base/cgroup.h"
#include "engines/api.h"
#include "protocol/control.h"

#define NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_.-"

void container_free(struct container *container)
{
    free(container->socket);
    json_object_put(container->inspected);
    close_at(&container->cgroup);
    close_at(&container->netns);
    close_at(&container->proc);
    *container = CONTAINER_INIT;
}

/* Docker writes names with a leading slash. */
const char *container_plain_name(const char *name)
{
    if (!name)
        return NULL;
    name += name[0] == '/';
    return name[0] && name[0] != '.' && !name[strspn(name, NAME_CHARACTERS)] ? name : NULL;
}

void containers_add(json_object *containers, const char *id, const char *name)
{
    if (!container_plain_name(id))
        return;
    json_object *entry = json_push(containers, json_new());

    json_set_text(entry, "id", id);
    json_set_text(entry, "name", container_plain_name(name) ?: id);
}

int container_inspect(const char *socket, const char *name, struct container *container,
                      struct error *error)
{
    if (!container_plain_name(name))
        return fail(error, -ENXIO, "'%s' is not a container's name or id", name);
    AUTO_FREE char *path = xasprintf("/containers/%s/json", container_plain_name(name));
    AUTO_JSON json_object *inspected = NULL;
    int err = api_get(socket, path, &inspected, error);

    if (err)
        return err == -ENXIO ? fail(error, err, "no container is called '%s'", name) : err;
    json_object *state = json_get(inspected, "State", json_type_object);
    const char *id = json_get_text(inspected, "Id");
    const char *own_name = container_plain_name(json_get_text(inspected, "Name"));
    int64_t pid = json_get_int(state, "Pid", -1);

    if (!id || !container_id_at(id) || id[CONTAINER_ID_LEN] || !own_name || pid < 0 ||
        pid > INT32_MAX)
        return fail(error, -EBADMSG, "the engine's description of '%s' is malformed", name);
    container->socket = xstrdup(socket);
    container->config = json_get(inspected, "Config", json_type_object);
    container->host_config = json_get(inspected, "HostConfig", json_type_object);
    container->id = id;
    container->name = own_name;
    container->pid = (pid_t)pid;
    container->inspected = TAKE(inspected);
    return 0;
}

char *container_engine_dir(const struct container *container)
{
    const char *within = json_get_text(container->inspected, "StaticDir") /* Podman's */
                             ?: json_get_text(container->inspected, "HostnamePath");
    const char *id = within ? strstr(within, container->id) : NULL;

    return id ? must(strndup(within, (size_t)(id - within) + CONTAINER_ID_LEN)) : NULL;
}

/*
 * The topmost cgroup with the container's id in its name: the process may have moved further
 * down. A pid that was used again, or that is from another PID namespace, leads to none.
 */
static int open_cgroup(const struct container *container)
{
    AUTO_FD int leaf = cgroup_open_of_pid(container->pid);
    AUTO_FREE char *path = NULL;
    int err = leaf < 0 ? leaf : cgroup_path(leaf, &path);

    if (err)
        return err;
    char *id = strstr(path, container->id);

    if (!id)
        return -ESRCH;
    *strchrnul(id, '/') = '\0';
    return cgroup_open(path);
}

int container_open(struct container *container, struct error *error)
{
    AUTO_FREE char *proc = xasprintf("/proc/%d", container->pid);

    if (container->pid == 0)
        return fail(error, -ESRCH, "container '%s' is not running", container->name);
    if (!cgroup_mount())
        return fail(error, -ENOTSUP, "cgroup v2 is not mounted; see `postern doctor`");
    /* The directory dies with its process, so opening the namespace last vouches for the cgroup. */
    container->proc = open(proc, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    container->cgroup = container->proc < 0 ? -errno : open_cgroup(container);
    if (container->cgroup < 0 || cgroup_id(container->cgroup, &container->cgroup_id))
        return fail(error, -ESRCH, "container '%s' has ended, or has no cgroup v2 of its own",
                    container->name);
    container->netns = openat(container->proc, "ns/net", O_RDONLY | O_CLOEXEC);
    if (container->netns < 0)
        return fail_errno(error, -errno, "cannot open the network namespace of '%s'",
                          container->name);
    return 0;
}

enum sharing container_namespace(const struct container *container, const char *kind)
{
    AUTO_FREE char *ours = xasprintf("/proc/self/ns/%s", kind);
    AUTO_FREE char *theirs = xasprintf("ns/%s", kind);
    struct stat our, their;

    if (stat(ours, &our) < 0 || fstatat(container->proc, theirs, &their, 0) < 0)
        return NAMESPACE_UNKNOWN;
    return our.st_ino == their.st_ino ? NAMESPACE_HOSTS : NAMESPACE_OWN;
}

bool container_has_restart_policy(const struct container *container)
{
    json_object *policy = json_get(container->host_config, "RestartPolicy", json_type_object);
    const char *when = json_get_text(policy, "Name") ?: "";

    /* Podman labels one that a systemd unit starts, and would start again. */
    return (*when && strcmp(when, "no") != 0 && strcmp(when, "never") != 0) ||
           json_get_text(json_get(container->config, "Labels", json_type_object),
                         "PODMAN_SYSTEMD_UNIT");
}

FILE *container_mount_table(const struct container *container)
{
    int fd = openat(container->proc, "mounts", O_RDONLY | O_CLOEXEC);

    return fd < 0 ? NULL : must(fdopen(fd, "r"));
}

static int show_sandbox(const char *name, json_object **shown, struct error *error)
{
    AUTO_JSON json_object *request = control_request("show");
    AUTO_JSON json_object *reply = NULL;

    json_set_text(request, "name", name);
    json_set_flag(request, "without_grants", true);
    if (control_call(request, -1, &reply, error))
        return -ECOMM;
    *shown = TAKE(reply);
    return 0;
}

/* By its cgroup: `attach --cgroup` knows no id, and an earlier start's sandbox may
 * still be there. */
int container_sandbox(const struct container *container, json_object **shown, struct error *error)
{
    AUTO_JSON json_object *sandboxes = NULL;
    AUTO_FD int leaf = cgroup_open_of_pid(container->pid);
    uint64_t leaf_id = container->cgroup_id;

    (void)cgroup_id(leaf, &leaf_id);
    if (control_list(&sandboxes, error))
        return -ECOMM;
    for (size_t i = 0; i < json_count(sandboxes); i++) {
        json_object *sandbox = json_at(sandboxes, i);
        const char *id = json_get_text(sandbox, "container_id");

        if (json_get_id(sandbox, "id") == container->cgroup_id ||
            (json_get_id(sandbox, "id") == leaf_id && id && strcmp(id, container->id) == 0))
            return show_sandbox(json_get_text(sandbox, "name"), shown, error);
    }
    return fail(error, -ENXIO, "container '%s' is not confined", container->name);
}

/*
 * Docker means the default bridge's address, unless dockerd has --host-gateway-ip. Its API leaves
 * that address out when it has only just made the bridge, so the kernel is asked.
 */
static void add_host_gateway(const char *engine, const char *name, struct hosts *hosts)
{
    AUTO_FD int fd = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    AUTO_JSON json_object *network = NULL;
    struct ifreq interface = {0};
    struct endpoint address;
    struct error ignored;
    char text[ADDR_TEXT_SIZE];

    (void)api_get(engine, "/networks/bridge", &network, &ignored);
    const char *bridge = json_get_text(json_get(network, "Options", json_type_object),
                                       "com.docker.network.bridge.name");

    if (bridge && text_copy(interface.ifr_name, sizeof(interface.ifr_name), bridge) &&
        ioctl(fd, SIOCGIFADDR, &interface) == 0 &&
        endpoint_from_sockaddr(&interface.ifr_addr, &address) == 0)
        hosts_add(hosts, name, addr_format(&address.addr, text));
}

void container_add_extra_hosts(json_object *host_config, const char *socket, struct hosts *hosts)
{
    json_object *extra = json_get(host_config, "ExtraHosts", json_type_array);

    for (size_t i = 0; i < json_count(extra); i++) {
        const char *entry = json_text(json_at(extra, i));
        AUTO_FREE char *copy = xstrdup(entry ? entry : "");
        char *address = copy;
        const char *name = strsep(&address, ":=");

        if (address && socket && strcmp(address, "host-gateway") == 0)
            add_host_gateway(socket, name, hosts);
        else if (address)
            hosts_add(hosts, name, address);
    }
}

const char *container_joined(json_object *host_config)
{
    const char *mode = json_get_text(host_config, "NetworkMode") ?: "";

    return text_starts_with(mode, "container:") ? strchr(mode, ':') + 1 : NULL;
}

json_object *container_network_config(const struct container *container, struct container *owner)
{
    const char *joined = container_joined(container->host_config);

    if (!joined || container_inspect(container->socket, joined, owner, &(struct error){""}))
        return container->host_config;
    return owner->host_config;
}

static void join_texts(json_object *array, char **list)
{
    if (json_count(array) > 0)
        spec_set(list, "");
    for (size_t i = 0; i < json_count(array); i++) {
        text_append(list, json_text(json_at(array, i)) ?: "");
        text_append(list, " ");
    }
}

void container_add_dns_options(json_object *host_config, struct spec *spec)
{
    join_texts(json_get(host_config, "Dns", json_type_array), &spec->nameservers);
    join_texts(json_get(host_config, "DnsSearch", json_type_array), &spec->search);
}

void container_describe_labels(json_object *config, json_object *image_config, struct spec *spec)
{
    const char *image = json_get_text(config, "Image") ?: "";
    json_object *merged = json_get(config, "Labels", json_type_object);

    free(spec->image);
    spec->image = *image ? text_escape(image, strnlen(image, LABEL_BYTES_MAX)) : NULL;
    /* Any of them may be those of an image that is not known. */
    labels_sort_out(&spec->labels, merged,
                    image_config ? json_get(image_config, "Labels", json_type_object) : merged);
    spec->lacks_labels = !image_config && merged && json_object_object_length(merged) > 0;
}
