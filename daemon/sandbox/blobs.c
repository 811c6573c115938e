#include "daemon/sandbox/blobs.h"

#include <fcntl.h>
#include <glob.h>
#include <inttypes.h>
#include <sys/mman.h>

#include "base/file.h"
#include "base/paths.h"
#include "base/tree.h"

static void *by_number, *by_content;
static bool is_settled;

static int compare_contents(const void *left, const void *right)
{
    const struct blob *a = left, *b = right;

    return a->len != b->len ? (a->len < b->len ? -1 : 1)
           : a == b         ? 0
                            : memcmp(a->at, b->at, a->len);
}

static char *path_of(uint64_t number)
{
    return xasprintf(PATH_STATE "/%" PRIu64 ".blob", number);
}

static int map(int fd, struct blob *blob)
{
    off_t len = lseek(fd, 0, SEEK_END);

    blob->len = (size_t)len;
    blob->at = len <= 0 ? MAP_FAILED : mmap(NULL, blob->len, PROT_READ, MAP_PRIVATE, fd, 0);
    return blob->at != MAP_FAILED ? 0 : len == 0 ? -EBADMSG : -errno;
}

static struct blob *add(struct blob like)
{
    struct blob *blob = memcpy(xcalloc(1, sizeof(like)), &like, sizeof(like));

    tree_add(&by_number, blob, tree_by_id);
    tree_add(&by_content, blob, compare_contents);
    return blob;
}

int blob_take(int *fd, struct blob **blob)
{
    struct blob like = {0};
    int err = map(*fd, &like);

    if (err)
        return err;
    if ((*blob = tree_find(&by_content, &like, compare_contents))) {
        munmap((void *)like.at, like.len);
    } else {
        do
            like.number = random_u64() << 32 | like.len;
        while (tree_find(&by_number, &like, tree_by_id));
        like.unstored = take_fd(fd);
        *blob = add(like);
    }
    (*blob)->users++;
    return 0;
}

int blob_load(uint64_t number, struct blob **blob)
{
    struct blob like = {.number = number, .unstored = -1};
    struct blob *known = tree_find(&by_number, &like, tree_by_id);
    AUTO_FD int fd = known ? -1 : blob_open(&like);
    int err = known ? 0 : fd < 0 ? fd : map(fd, &like);

    if (!known && !err && like.len != (uint32_t)number) {
        munmap((void *)like.at, like.len);
        err = -EBADMSG;
    }
    if (!err)
        (*blob = known ?: add(like))->users++;
    return err;
}

void blob_release(struct blob *blob)
{
    if (!blob || --blob->users > 0)
        return;
    AUTO_FREE char *path = path_of(blob->number);

    if (is_settled)
        unlink(path);
    if (tree_find(&by_content, blob, compare_contents) == blob)
        tree_remove(&by_content, blob, compare_contents);
    tree_remove(&by_number, blob, tree_by_id);
    munmap((void *)blob->at, blob->len);
    close_at(&blob->unstored);
    free(blob);
}

int blob_store(struct blob *blob)
{
    if (blob->unstored < 0)
        return 0;
    AUTO_FREE char *path = path_of(blob->number);
    AUTO_FREE char *draft = xasprintf("%s.%d", path, getpid()); /* a fork may be storing it too */
    int err = 0;

    if (access(path, F_OK) < 0 && !(err = file_replace(draft, blob->at, blob->len, 0600)))
        err = rename(draft, path) < 0 ? -errno : 0;
    AUTO_FD int fd = err ?: file_open(AT_FDCWD, path);

    if (fd < 0)
        return fd;
    /* Or the same bytes would be in memory twice. */
    if (mmap((void *)blob->at, blob->len, PROT_READ, MAP_PRIVATE | MAP_FIXED, fd, 0) == MAP_FAILED)
        must(NULL);
    close_at(&blob->unstored);
    return 0;
}

int blob_open(const struct blob *blob)
{
    AUTO_FREE char *path =
        blob->unstored < 0 ? path_of(blob->number) : xasprintf("/proc/self/fd/%d", blob->unstored);

    return file_open(AT_FDCWD, path);
}

void blobs_settle(bool prunes)
{
    AUTO(globfree) glob_t found = {0};

    is_settled = true;
    if (prunes)
        glob(PATH_STATE "/*", GLOB_NOSORT, NULL, &found);
    for (size_t i = 0; i < found.gl_pathc; i++) {
        uint64_t number = strtoull(basename(found.gl_pathv[i]), NULL, 10);

        if (!text_ends_with(found.gl_pathv[i], ".json") &&
            !tree_find(&by_number, &number, tree_by_id))
            unlink(found.gl_pathv[i]);
    }
}
