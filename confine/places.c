#include "confine/places.h"

#include <libgen.h>
#include <sys/sysmacros.h>

#include "base/file.h"

#define TABLE_BYTES_MAX (64U << 20)

static struct host_mounts table;
static char *table_text; /* what `table` points into */

/* The kernel writes white space and backslashes as three octal digits. */
static char *unescape(char *text)
{
    char *to = text;

    for (const char *from = text; *from; from++) {
        bool is_escape = from[0] == '\\' && strspn(from + 1, "01234567") >= 3;

        *to++ = (char)(is_escape ? (from[1] & 3) << 6 | (from[2] & 7) << 3 | (from[3] & 7) : *from);
        from += is_escape ? 3 : 0;
    }
    *to = '\0';
    return text;
}

/* ID PARENT MAJOR:MINOR ROOT POINT OPTIONS [TAG...] - TYPE ... */
static bool add_line(struct host_mounts *mounts, char *line)
{
    char *words[6], *type = strstr(line, " - "), *minor = NULL;

    for (size_t i = 0; i < COUNT(words); i++)
        words[i] = strsep(&line, " ");
    if (!type || !line)
        return false;
    unsigned major = (unsigned)strtoul(words[2], &minor, 10);

    type += strlen(" - ");
    ARRAY_ADD(mounts,
              (struct host_mount){
                  .id = strtoull(words[0], NULL, 10),
                  .parent = strtoull(words[1], NULL, 10),
                  .root = {makedev(major, strtoul(minor + 1, NULL, 10)), unescape(words[3])},
                  .point = unescape(words[4]),
                  .type = strsep(&type, " "),
                  .is_writable = text_starts_with(words[5], "rw"),
              });
    return true;
}

void host_mounts_read(const char *path, struct host_mounts *mounts, char **text)
{
    free(TAKE(*text));
    mounts->count = 0;
    (void)file_read(path, TABLE_BYTES_MAX, text, NULL);
    for (char *rest = *text; rest && *rest;) {
        if (!add_line(mounts, strsep(&rest, "\n"))) {
            mounts->count = 0;
            return;
        }
    }
}

static void read_table(void)
{
    host_mounts_read("/proc/self/mountinfo", &table, &table_text);
}

const struct host_mounts *host_mounts(void)
{
    if (table.count == 0)
        read_table();
    return table.count > 0 ? &table : NULL;
}

const char *path_within(const char *directory, const char *path)
{
    size_t len = directory[1] ? strlen(directory) : 0;

    if (strncmp(path, directory, len) != 0 || (path[len] && path[len] != '/'))
        return NULL;
    return strcmp(path, "/") == 0 ? "" : path + len;
}

static const struct host_mount *find_mount(uint64_t id)
{
    ARRAY_EACH (mount, &table)
        if (mount->id == id)
            return mount;
    return NULL;
}

int place_of(const char *step, struct place *place, const struct host_mount **mount)
{
    AUTO_FREE char *existing = xstrdup(step);
    struct look look;

    for (int err; (err = file_looker(existing, &look)); dirname(existing))
        if ((err != -ENOENT && err != -ENOTDIR) || !existing[1])
            return err;
    if (!find_mount(look.mount_id))
        read_table();
    const struct host_mount *found = find_mount(look.mount_id);
    const char *below = found ? path_within(found->point, step) : NULL;

    if (!below)
        return -ENXIO;
    place->device = found->root.device;
    place->path = xasprintf("%s%s", *below && !found->root.path[1] ? "" : found->root.path, below);
    if (mount)
        *mount = found;
    return 0;
}
