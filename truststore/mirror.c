#include "truststore/mirror.h"

#include <dirent.h>
#include <fcntl.h>
#include <sys/inotify.h>

#include "protocol/truststore_link.h"
#include "truststore/entry.h"
#include "truststore/formats.h"

#define DEPTH_MAX 8
#define CHANGES (IN_CREATE | IN_DELETE | IN_MOVE | IN_CLOSE_WRITE | IN_ATTRIB | IN_DONT_FOLLOW)

struct walk {
    const struct mirror *before;
    struct mirror after;
    struct pass *pass;
    size_t added; /* bytes, to the real one */
};

/* One name, on both sides. */
struct pair {
    struct entry real, copy;
    struct record record;
    const char *path;
    int depth;
};

static int compare_records(const void *a, const void *b)
{
    uint64_t first = ((const struct record *)a)->path, second = ((const struct record *)b)->path;

    return (first > second) - (first < second);
}

static int compare_names(const void *a, const void *b)
{
    return strcmp(*(char *const *)a, *(char *const *)b);
}

static struct record recall(const struct mirror *mirror, const char *path)
{
    struct record none = {.path = entry_sum_of(0, path, strlen(path))};
    const struct record *found = mirror->records.count == 0
                                     ? NULL
                                     : bsearch(&none, mirror->records.at, mirror->records.count,
                                               sizeof(none), compare_records);

    return found ? *found : none;
}

static void watch(const struct walk *walk, int directory, const char *name)
{
    walk->pass->has_failed |=
        fchdir(directory) < 0 || inotify_add_watch(walk->pass->watch, name, CHANGES) < 0;
}

/* Returns false unless it has them all. */
static bool list(const struct walk *walk, int directory, struct texts *names)
{
    int fd = directory < 0 ? -1 : openat(directory, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    size_t most = names->count + TRUSTSTORE_FILES_MAX;

    if (fd < 0)
        return directory < 0;
    DIR *stream = must(fdopendir(fd));

    watch(walk, fd, ".");
    for (const struct dirent *entry; names->count <= most && (entry = readdir(stream));)
        if (strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0)
            ARRAY_ADD(names, xstrdup(entry->d_name));
    closedir(stream);
    return names->count <= most;
}

/* A sparse file or a hard link takes no room in the copy, and would in the real one. */
static bool carry_out(struct walk *walk, struct pair *pair)
{
    AUTO(content_free) struct content stripped = {0};
    const struct content *content =
        S_ISREG(pair->copy.status.stx_mode) ? &stripped : &pair->copy.content;
    size_t had = pair->real.content.len;

    if (content == &stripped &&
        !formats_remove(&pair->copy.content, &pair->real.content, &stripped))
        return false;
    size_t added = content->len > had ? content->len - had : 0;
    uint64_t sum = entry_sum(&pair->copy, content);

    if (sum != entry_sum(&pair->real, &pair->real.content) &&
        ((added > 0 && walk->before->bytes + walk->added + added > walk->pass->room) ||
         !entry_put(&pair->copy, content, &pair->real)))
        return false;
    walk->added += added;
    walk->after.bytes += content->len - had;
    pair->record.real = sum;
    pair->record.copy = entry_sum(&pair->copy, &pair->copy.content);
    return true;
}

static bool carry_in(const struct walk *walk, struct pair *pair)
{
    AUTO(content_free) struct content with = {0};
    bool gains = S_ISREG(pair->real.status.stx_mode) && formats_is_bundle(pair->real.name) &&
                 formats_add(&pair->real.content, &with);
    const struct content *content = gains ? &with : &pair->real.content;

    if (walk->after.bytes > walk->pass->room || !entry_put(&pair->real, content, &pair->copy))
        return false;
    pair->record.real = entry_sum(&pair->real, &pair->real.content);
    pair->record.copy = entry_sum(&pair->real, content);
    return true;
}

/* For a bundle that the sandbox has made anew. */
static void give_back_authority(const struct walk *walk, struct pair *pair)
{
    AUTO(content_free) struct content with = {0};
    struct entry *copy = &pair->copy;

    if (!S_ISREG(copy->status.stx_mode) || !formats_is_bundle(copy->name) ||
        !formats_add(&copy->content, &with))
        return;
    if (!entry_rewrite(copy, &with))
        walk->pass->must_repeat = true;
    else if (pair->record.copy == entry_sum(copy, &copy->content))
        pair->record.copy = entry_sum(copy, &with);
}

/* What is mounted there is mounted on the copy again, by root. It is never written from here. */
static void make_place(const struct walk *walk, struct pair *pair)
{
    if (pair->record.real)
        return;
    pair->record.real = 1;
    if (!S_ISDIR(pair->real.status.stx_mode))
        pair->real.status.stx_mode = S_IFREG;
    walk->pass->has_failed |= !entry_put(&pair->real, &(struct content){"", 0}, &pair->copy);
    text_append(&walk->pass->mounts, pair->path + 1);
    text_append(&walk->pass->mounts, "\n");
}

static bool has_directory(const struct pair *pair)
{
    return S_ISDIR(pair->real.status.stx_mode) || S_ISDIR(pair->copy.status.stx_mode);
}

/* NOLINTBEGIN(misc-no-recursion): DEPTH_MAX bounds it */
static void descend(struct walk *walk, const struct pair *above);

/* Where both have changed, the sandbox has its way. */
static void reconcile(struct walk *walk, struct pair *pair)
{
    bool has_copy_changed = entry_sum(&pair->copy, &pair->copy.content) != pair->record.copy;
    bool has_real_changed = entry_sum(&pair->real, &pair->real.content) != pair->record.real;
    bool goes_out = has_copy_changed && walk->before->is_writable && !pair->real.is_mount;
    const struct entry *from = goes_out ? &pair->copy : &pair->real;

    /* A directory is emptied before it goes, and filled after it has come. */
    if (has_directory(pair) && !S_ISDIR(from->status.stx_mode))
        descend(walk, pair);
    if (goes_out || has_real_changed)
        walk->pass->has_failed |= !(goes_out ? carry_out(walk, pair) : carry_in(walk, pair));
    if (S_ISDIR(from->status.stx_mode))
        descend(walk, pair);
    if (goes_out || !has_real_changed)
        give_back_authority(walk, pair);
}

static void visit(struct walk *walk, struct pair *pair)
{
    const char *name = pair->real.name;

    pair->record = recall(walk->before, pair->path);
    if (walk->after.records.count >= (size_t)2 * TRUSTSTORE_FILES_MAX) {
        walk->pass->has_failed = true;
        return;
    }
    if (!entry_read(&pair->real) || !entry_read(&pair->copy) ||
        (pair->depth > DEPTH_MAX && has_directory(pair))) {
        walk->pass->has_failed = true;
    } else if (pair->real.is_mount && !(pair->real.content.at && formats_is_bundle(name))) {
        make_place(walk, pair);
    } else if (!authority_owns(name) &&
               !(S_ISLNK(pair->copy.status.stx_mode) && authority_owns(pair->copy.content.at))) {
        if (pair->real.is_mount) /* its directory is not told of its changes */
            watch(walk, pair->real.directory, name);
        walk->after.bytes += pair->real.content.len;
        reconcile(walk, pair);
    }
    ARRAY_ADD(&walk->after.records, pair->record);
    entry_free(&pair->real);
    entry_free(&pair->copy);
}

static void descend(struct walk *walk, const struct pair *above)
{
    int flags = O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC;
    AUTO_FD int real = openat(above->real.directory, above->real.name, flags);
    AUTO_FD int copy = openat(above->copy.directory, above->copy.name, flags);
    AUTO(texts_free) struct texts names = {0};

    walk->pass->has_failed |= !list(walk, real, &names) || !list(walk, copy, &names);
    if (names.count > 0)
        qsort(names.at, names.count, sizeof(*names.at), compare_names);
    for (size_t i = 0; i < names.count; i++) {
        AUTO_FREE char *path = xasprintf("%s/%s", above->path, names.at[i]);

        if (i == 0 || strcmp(names.at[i], names.at[i - 1]) != 0)
            visit(walk, &(struct pair){.real = {.directory = real, .name = names.at[i]},
                                       .copy = {.directory = copy, .name = names.at[i]},
                                       .path = path,
                                       .depth = above->depth + 1});
    }
}
/* NOLINTEND(misc-no-recursion) */

void mirror_update(struct mirror *mirror, struct pass *pass)
{
    struct walk walk = {
        .before = mirror,
        .pass = pass,
        .after = {.real = mirror->real, .copy = mirror->copy, .is_writable = mirror->is_writable}};
    struct pair top = {.real = {.directory = mirror->real, .name = "."},
                       .copy = {.directory = mirror->copy, .name = "."},
                       .path = ""};

    visit(&walk, &top);
    qsort(must(walk.after.records.at), walk.after.records.count, sizeof(struct record),
          compare_records);
    free(mirror->records.at);
    *mirror = walk.after;
}
