#include "base/program.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>

#include "base/file.h"
#include "base/util.h"

static int read_output(char *const words[], bool is_quiet, size_t max, char **output)
{
    AUTO_FREE char *text = NULL;
    posix_spawn_file_actions_t actions;
    int ends[2], status = 0;
    pid_t child = 0;

    if (pipe2(ends, O_CLOEXEC) < 0)
        return -errno;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, ends[1], STDOUT_FILENO);
    if (is_quiet)
        posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, "/dev/null", O_WRONLY, 0);
    int err = -posix_spawn(&child, words[0], &actions, NULL, words, environ);

    posix_spawn_file_actions_destroy(&actions);
    close(ends[1]);
    if (!err)
        err = file_read_fd(ends[0], max, &text, NULL);
    close(ends[0]);
    if (child > 0)
        waitpid(child, &status, 0);
    if (err || status)
        return err ? err : -EIO;
    *output = TAKE(text);
    return 0;
}

int program_output(char *const words[], size_t max, char **output)
{
    return read_output(words, false, max, output);
}

int program_output_quietly(char *const words[], size_t max, char **output)
{
    return read_output(words, true, max, output);
}

static bool is_this_program(const char *path)
{
    AUTO_FREE char *self = realpath("/proc/self/exe", NULL);
    AUTO_FREE char *real = realpath(path, NULL);

    return text_equals(self, real);
}

char *program_find(const char *name)
{
    char directories[] = SYSTEM_PATH;

    for (char *rest = directories; rest;) {
        const char *directory = strsep(&rest, ":");
        AUTO_FREE char *path = name[0] == '/' ? xstrdup(name) : xasprintf("%s/%s", directory, name);

        if (access(path, X_OK) == 0 && !is_this_program(path))
            return TAKE(path);
    }
    return NULL;
}
