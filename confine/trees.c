#include "confine/trees.h"

#include <fts.h>
#include <sys/stat.h>

#include "base/file.h"

void trees_free(struct trees *trees)
{
    ARRAY_EACH (tree, trees) {
        free(tree->top.path);
        free(tree->outside);
        free(tree->inside);
        free(tree->type);
    }
    free(trees->at);
    *trees = (struct trees){0};
}

static char *join(const char *directory, const char *below)
{
    return xasprintf("%s%s", *below && strcmp(directory, "/") == 0 ? "" : directory, below);
}

int trees_add(struct trees *trees, const struct bind *bind, struct error *error)
{
    AUTO_FREE char *real = realpath(bind->source, NULL);
    const struct host_mount *own = NULL;
    struct place top;
    int err = real ? place_of(real, &top, &own) : -errno;

    if (!own)
        return fail_errno(error, err, "cannot look at %s", bind->source);
    ARRAY_ADD(trees, (struct tree){top, xstrdup(real), xstrdup(bind->destination),
                                   xstrdup(own->type), bind->is_writable});
    ARRAY_EACH (mount, host_mounts()) {
        const char *below = path_within(real, mount->point);

        if (below && *below)
            ARRAY_ADD(trees, (struct tree){{mount->root.device, xstrdup(mount->root.path)},
                                           xstrdup(mount->point),
                                           join(bind->destination, below),
                                           xstrdup(mount->type),
                                           bind->opens_submounts && mount->is_writable});
    }
    return 0;
}

static int search(const struct tree *tree, const struct look *wanted, size_t *budget, char **inside)
{
    FTS *walk =
        fts_open((char *[]){tree->outside, NULL}, FTS_PHYSICAL | FTS_NOCHDIR | FTS_XDEV, NULL);
    int err = 0;

    if (!walk)
        return -errno;
    for (FTSENT *entry; !err && !*inside && (entry = fts_read(walk));) {
        if (entry->fts_info == FTS_DNR || entry->fts_info == FTS_ERR || entry->fts_info == FTS_NS)
            err = entry->fts_errno == ENOENT ? 0 : -entry->fts_errno;
        else if (entry->fts_statp->st_ino == wanted->inode &&
                 entry->fts_statp->st_dev == wanted->device)
            *inside = join(tree->inside, path_within(tree->outside, entry->fts_path) ?: "");
        else if (entry->fts_info != FTS_DP && --*budget == 0)
            err = -E2BIG;
    }
    fts_close(walk);
    return err;
}

static int find_hard_link(const struct trees *trees, const char *file, dev_t device, bool to_write,
                          char **inside)
{
    size_t budget = TREES_SEARCH_MAX;
    struct look look;
    int err = 0;

    if (file_looker(file, &look) || S_ISDIR(look.mode) || look.links < 2)
        return 0;
    ARRAY_EACH (tree, trees)
        if (!err && !*inside && tree->top.device == device && (tree->is_writable || !to_write))
            err = search(tree, &look, &budget, inside);
    return err;
}

static int find_step(const struct trees *trees, const char *step, bool is_last, bool to_write,
                     char **inside)
{
    struct place place;
    int err = place_of(step, &place, NULL);

    if (err)
        return err;
    AUTO_FREE char *path = place.path;

    ARRAY_EACH (tree, trees) {
        if (tree->top.device != place.device || (to_write && !tree->is_writable))
            continue;
        const char *below = path_within(tree->top.path, path);

        if (below || (is_last && to_write && path_within(path, tree->top.path))) {
            *inside = join(tree->inside, below ?: "");
            return 0;
        }
    }
    return is_last ? find_hard_link(trees, step, place.device, to_write, inside) : 0;
}

static int find(const struct trees *trees, const char *path, bool to_write, char **inside,
                struct error *error)
{
    AUTO(texts_free) struct texts steps = {0};
    int err = trees->count > 0 ? path_trail(path, &steps) : 0;

    for (size_t i = steps.count; !err && !*inside && i-- > 0 && (to_write || i + 1 == steps.count);)
        err = find_step(trees, steps.at[i], i + 1 == steps.count, to_write, inside);
    if (err == -E2BIG)
        return fail(error, err,
                    "%s has a hard link, and the mounts hold too many files to rule it out there; "
                    "remove that link, or mount less",
                    path);
    return err ? fail_errno(error, err, "cannot tell whether a mount holds %s", path) : 0;
}

int trees_show(const struct trees *trees, const char *path, char **inside, struct error *error)
{
    return find(trees, path, false, inside, error);
}

int trees_show_any(const struct trees *trees, const char *path, char **inside, struct error *error)
{
    AUTO(texts_free) struct texts steps = {0};
    struct place place = {0};
    int err = trees_show(trees, path, inside, error);

    if (err || *inside || trees->count == 0)
        return err;
    if ((err = path_trail(path, &steps) ?: place_of(steps.at[steps.count - 1], &place, NULL)))
        return fail_errno(error, err, "cannot tell whether a mount holds %s", path);
    ARRAY_EACH (tree, trees)
        if (!*inside && tree->top.device == place.device && path_within(place.path, tree->top.path))
            *inside = xstrdup(tree->inside);
    free(place.path);
    return 0;
}

int trees_can_change(const struct trees *trees, const char *path, char **inside,
                     struct error *error)
{
    return find(trees, path, true, inside, error);
}
